"""Qwen2.5-VL, which is also UI-TARS-1.5's architecture."""

import random
from collections.abc import Mapping
from typing import Any

import PIL.Image
from torch import Tensor

from dart.models._agreement import objection_to
from dart.models._family import VisionFamily
from dart.models._window_attention import encode_in_windows
from dart.models.families._qwen2_vl import Qwen2Vl

_PROBE_SIZE = (392, 252)
"""An image with windows of every kind: whole, and cut by either edge or both."""


class Qwen25Vl(Qwen2Vl):
    """Most of its tower's layers attend within windows, which dart computes in batches."""

    _batches_windows: bool | None = None
    """Whether the faster tower has proved itself. None until the first image."""

    def features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        if self._batches_windows is None:
            self._batches_windows = self._try_batched_windows(model)
        if self._batches_windows:
            return encode_in_windows(model.model.visual, pixels)
        return super().features(model, pixels)

    def _try_batched_windows(self, model: Any) -> bool:
        width, height = _PROBE_SIZE
        noise = random.Random(0).randbytes(3 * width * height)
        pixels = self.pixels(PIL.Image.frombytes("RGB", _PROBE_SIZE, noise))
        objection = objection_to(
            "Batched window attention in the vision tower",
            fast=lambda: [encode_in_windows(model.model.visual, pixels)],
            plain=lambda: [VisionFamily.features(self, model, pixels)],
            dtype=model.model.visual.dtype,
        )
        if objection:
            self.notes = [*self.notes, objection]
        return not objection
