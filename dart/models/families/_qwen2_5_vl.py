"""Qwen2.5-VL, which is also UI-TARS-1.5's architecture."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dart.models._window_attention import encode_in_windows
from dart.models.families._fast_tower import FastTower


class Qwen25Vl(FastTower):
    """Most of its tower's layers attend within windows, which dart computes in batches."""

    _fast_path_name = "Batched window attention in the vision tower"

    def _fast_features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        return encode_in_windows(model.model.visual, pixels)
