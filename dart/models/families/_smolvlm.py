"""SmolVLM, which has Idefics3's architecture."""

from typing import Any

import PIL.Image
import torch
from torch import Tensor

from dart.models._family import Layout, VisionFamily


class SmolVlm(VisionFamily):
    """It cuts an image into tiles, and puts marker tokens between them."""

    def layout(self, image: PIL.Image.Image) -> Layout:
        placeholder = self.processor.image_token
        inputs = self.processor(text=placeholder, images=[image], add_special_tokens=False)
        return Layout([int(token) for token in inputs["input_ids"][0]])

    def pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        inputs = self.processor.image_processor(images=[[image]], return_tensors="pt")
        return {name: inputs[name] for name in ("pixel_values", "pixel_attention_mask")}

    def projector(self, model: Any) -> list[torch.nn.Module]:
        return [model.model.connector]
