"""Any image-text model that has no family of its own."""

import PIL.Image
from torch import Tensor

from dart.models._family import Layout, VisionFamily


class AnyVision(VisionFamily):
    """It assumes nothing about how images enter the model, so they take the plain path."""

    has_features = False

    @property
    def placeholder(self) -> int:
        return int(self.processor.tokenizer.convert_tokens_to_ids(self.processor.image_token))

    def layout(self, image: PIL.Image.Image) -> Layout:
        text = self.processor.image_token
        inputs = self.processor(text=[text], images=[[image]], add_special_tokens=False)
        return Layout([int(token) for token in inputs["input_ids"][0]])

    def pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        return dict(self.processor.image_processor(images=[[image]], return_tensors="pt"))
