"""Qwen3.5 and its mixture of experts, in which most layers are recurrent (Gated DeltaNet)."""

from typing import Any

import torch

from dart.models._family import ModelFamily
from dart.models.families._fast_tower import FastTower


class Qwen35Text(ModelFamily):
    """A checkpoint without a vision tower."""

    def recurrent_modules(self, decoder: Any) -> list[torch.nn.Module]:
        return [layer.linear_attn for layer in decoder.layers if hasattr(layer, "linear_attn")]


class Qwen35(FastTower, Qwen35Text):
    """A checkpoint as Qwen publishes it, which reads images as Qwen2-VL does."""

    @property
    def serves_expert_lora(self) -> bool:
        return bool(self.config.model_type == "qwen3_5_moe")
