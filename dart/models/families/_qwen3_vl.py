"""Qwen3-VL and its mixture of experts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dart.models.families._fast_tower import FastTower


def as_published(name: str, tensor: Tensor) -> Tensor:
    """Qwen stores the experts' matrices transposed, and vLLM reads them only so.

    transformers turns them when it loads, unless they are square, and never turns them back.
    """
    if ".mlp.experts." in name and tensor.shape[1] != tensor.shape[2]:
        return tensor.mT.contiguous()
    return tensor


class Qwen3Vl(FastTower):
    """Features from inside the tower are added after the decoder's first layers (DeepStack)."""

    @property
    def serves_expert_lora(self) -> bool:
        return bool(self.config.model_type == "qwen3_vl_moe")

    @property
    def deep_features(self) -> int:
        return len(self.config.vision_config.deepstack_visual_indexes)

    def save(self, model: Any, weights: dict[str, Tensor], folder: Path) -> None:
        published = {name: as_published(name, tensor) for name, tensor in weights.items()}
        model.save_pretrained(folder, state_dict=published, save_original_format=False)

    def _join(self, output: Any) -> Tensor:
        # Depending on the version of transformers, each is a tensor or a tuple with one.
        levels = [output.pooler_output, *output.deepstack_features]
        return torch.cat([one if torch.is_tensor(one) else one[0] for one in levels], -1)

    def projector(self, model: Any) -> list[torch.nn.Module]:
        return [*super().projector(model), *model.model.visual.deepstack_merger_list]

    def deep_inputs(self, is_image: Tensor, features: Sequence[Tensor]) -> dict[str, Any]:
        return {"visual_pos_masks": is_image, "deepstack_visual_embeds": list(features)}
