"""Qwen2.5-VL, which is also UI-TARS-1.5's architecture."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import PIL.Image
import torch
import transformers
from torch import Tensor

from dart.models._agreement import agrees
from dart.models._family import Layout, VisionFamily
from dart.models._window_attention import encode_in_windows

_PROBE_SIZE = (392, 252)
"""An image with windows of every kind: whole, and cut by either edge or both."""


class Qwen25Vl(VisionFamily):
    """It sees an image whole, as a grid of tokens with positions in time, height and width."""

    _batches_windows: bool | None = None
    """Whether the faster tower has proved itself. None until the first image."""

    def load_processor(self) -> Any:
        # The whole processor also takes videos, for which it needs torchvision.
        return transformers.AutoImageProcessor.from_pretrained(self.name, **self.image_settings)

    def layout(self, image: PIL.Image.Image) -> Layout:
        _, height, width = self.pixels(image)["image_grid_thw"][0].tolist()
        rows = height // self.processor.merge_size
        columns = width // self.processor.merge_size
        return Layout([self.image_token] * (rows * columns), (rows, columns))

    def pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        inputs = self.processor(images=[image], return_tensors="pt")
        return {name: inputs[name] for name in ("pixel_values", "image_grid_thw")}

    def features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        if self._batches_windows is None:
            self._batches_windows = self._try_batched_windows(model)
        if self._batches_windows:
            return encode_in_windows(model.model.visual, pixels)
        return super().features(model, pixels)

    def positions(self, tokens: Sequence[int], layouts: Sequence[Layout]) -> Tensor:
        """Shaped (3, tokens). An image counts by row and column, and text goes on from there."""
        positions = torch.arange(len(tokens)).repeat(3, 1)
        end = 0
        for layout in layouts:
            assert layout.grid is not None
            rows, columns = layout.grid
            start = tokens.index(self.image_token, end)
            end = start + rows * columns
            cells = torch.arange(rows * columns)
            offsets = torch.stack([torch.zeros_like(cells), cells // columns, cells % columns])
            positions[:, start:end] = int(positions[0, start]) + offsets
            positions[:, end:] -= rows * columns - max(rows, columns)
        return positions

    def _try_batched_windows(self, model: Any) -> bool:
        width, height = _PROBE_SIZE
        noise = random.Random(0).randbytes(3 * width * height)
        pixels = self.pixels(PIL.Image.frombytes("RGB", _PROBE_SIZE, noise))
        return agrees(
            "batched window attention in the vision tower",
            fast=lambda: [encode_in_windows(model.model.visual, pixels)],
            plain=lambda: [VisionFamily.features(self, model, pixels)],
            dtype=model.model.visual.dtype,
        )
