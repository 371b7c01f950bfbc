"""Qwen models whose vision tower has a faster way, which has to prove itself on the first image."""

import random
from collections.abc import Mapping
from typing import Any

import PIL.Image
from torch import Tensor

from dart.models._agreement import objection_to
from dart.models.families._qwen2_vl import Qwen2Vl

_PROBE_SIZE = (392, 252)
"""An image with attention windows of every kind: whole, and cut by either edge or both."""


class FastTower(Qwen2Vl):
    """By default, the faster way works the image's geometry out on the host.

    transformers keeps the grid on the GPU, and then waits for the GPU three times in every block.
    """

    _fast_path_name = "Keeping the image's grid on the host"
    _is_fast: bool | None = None
    """Whether the faster way has proved itself. None until the first image."""

    def features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        if self._is_fast is None:
            self._is_fast = self._try_fast_path(model)
        if self._is_fast:
            return self._fast_features(model, pixels)
        return self._plain_features(model, pixels)

    def _plain_features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: tensor.to(model.device) for name, tensor in pixels.items()}
        return self._join(model.model.get_image_features(**inputs, return_dict=True))

    def _fast_features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        from transformers import vision_utils  # its functions differ between versions

        tower = model.model.visual
        grid = pixels["image_grid_thw"]
        indices, weights = vision_utils.get_vision_interpolation_indices_and_weights(
            grid,
            num_grid_per_side=tower.num_grid_per_side,
            mode=tower.interpolation_mode,
            align_corners=tower.interpolation_align_corners,
            spatial_merge_size=tower.spatial_merge_size,
        )
        on_host = {
            "pixel_values": pixels["pixel_values"],
            "interp_indices": indices,
            "interp_weights": weights,
            "position_ids": vision_utils.get_vision_position_ids(grid, tower.spatial_merge_size),
        }
        inputs = {name: one.to(model.device, non_blocking=True) for name, one in on_host.items()}
        output = model.model.get_image_features(image_grid_thw=grid, **inputs, return_dict=True)
        return self._join(output)

    def _join(self, output: Any) -> Tensor:
        """From the tower's output for one image to its features."""
        features: Tensor = output.pooler_output[0]
        return features

    def _try_fast_path(self, model: Any) -> bool:
        width, height = _PROBE_SIZE
        noise = random.Random(0).randbytes(3 * width * height)
        pixels = self.pixels(PIL.Image.frombytes("RGB", _PROBE_SIZE, noise))
        objection = objection_to(
            self._fast_path_name,
            fast=lambda: [self._fast_features(model, pixels)],
            plain=lambda: [self._plain_features(model, pixels)],
            dtype=model.model.visual.dtype,
        )
        if objection:
            self.notes = [*self.notes, objection]
        return not objection
