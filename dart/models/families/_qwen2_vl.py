"""Qwen2-VL, whose way of reading an image all later Qwen models keep."""

from collections.abc import Sequence
from typing import Any

import PIL.Image
import torch
from torch import Tensor

# By its short name, older versions refuse it without torchvision, which it does not need.
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from dart.models._family import Layout, VisionFamily


class Qwen2Vl(VisionFamily):
    """It sees an image whole, as a grid of tokens with positions in time, height and width."""

    def load_processor(self) -> Any:
        # The whole processor also takes videos, for which it needs torchvision.
        return AutoImageProcessor.from_pretrained(self.name, **self.image_settings)

    def layout(self, image: PIL.Image.Image) -> Layout:
        _, height, width = self.pixels(image)["image_grid_thw"][0].tolist()
        rows = height // self.processor.merge_size
        columns = width // self.processor.merge_size
        return Layout([self.image_token] * (rows * columns), (rows, columns))

    def pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        inputs = self.processor(images=[image], return_tensors="pt")
        return {name: inputs[name] for name in ("pixel_values", "image_grid_thw")}

    def projector(self, model: Any) -> list[torch.nn.Module]:
        return [model.model.visual.merger]

    def plain_inputs(self, tokens: Tensor, images: Sequence[PIL.Image.Image]) -> dict[str, Any]:
        inputs = self.processor(images=list(images), return_tensors="pt")
        return {**inputs, "mm_token_type_ids": (tokens == self.image_token).int()}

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
