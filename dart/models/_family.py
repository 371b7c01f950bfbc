"""The seam between dart and a model's architecture."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import PIL.Image
import torch
import transformers
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """The tokens that stand for one image in a prompt."""

    tokens: list[int]
    """The token ids that replace the chat template's one placeholder."""
    grid: tuple[int, int] | None = None
    """The rows and columns of the image's tokens, for a family whose positions need them."""


class ModelFamily:
    """Tells the learner and the embedded server how to load and run an architecture.

    The defaults suit a text model that is built like Llama. Override what differs, and name the
    subclass in `policy.family`. docs/extending.md has an example.
    """

    auto_class: Any = transformers.AutoModelForCausalLM
    """The transformers class that loads the model."""
    notes: Sequence[str] = ()
    """Lines that the user is shown when the model loads."""

    def __init__(self, name: str, image_settings: Mapping[str, Any]) -> None:
        self.name = name
        """The model's Hugging Face name or folder, from `policy.model`."""
        self.image_settings = image_settings
        """The settings for the model's image processor."""
        self.config: Any = transformers.AutoConfig.from_pretrained(name)
        """The model's transformers config."""

    @property
    def serves_expert_lora(self) -> bool:
        """Whether the model has routed experts on which vLLM applies PEFT's form of an adapter."""
        return False

    def load(self, name: str, dtype: torch.dtype) -> Any:
        """Load a transformers model on the CPU, from `self.name` or from a checkpoint of it."""
        # torch's own attention would leave out a soft cap on its scores, and not say so.
        is_capped = getattr(self.config.get_text_config(), "attn_logit_softcapping", None)
        attention = {"attn_implementation": "eager"} if is_capped else {}
        return self.auto_class.from_pretrained(name, dtype=dtype, use_safetensors=True, **attention)

    def save(self, model: Any, weights: dict[str, Tensor], folder: Path) -> None:
        """Write `weights`, by the names of the model's parameters, for vLLM and `load` to read."""
        model.save_pretrained(folder, state_dict=weights)

    def language_model(self, model: Any) -> tuple[Any, Any]:
        """Return the decoder and the head. LoRA and sharding work on the decoder's blocks."""
        return model.get_decoder(), model.get_output_embeddings()

    def positions(self, tokens: Sequence[int], layouts: Sequence[Layout]) -> Tensor:
        """The tokens' positions, shaped (tokens,), or (axes, tokens) if they have several axes."""
        return torch.arange(len(tokens))

    def recurrent_modules(self, decoder: Any) -> list[torch.nn.Module]:
        """The modules that carry a state from token to token, which no attention mask stops.

        Each maps `hidden_states` to a tensor of that shape, and gets the decoder's unknown
        keywords. The learner then runs it on each branch of a pack separately.
        """
        return []


class VisionFamily(ModelFamily, ABC):
    """A family whose vision tower gives one embedding for each image token.

    A subclass only has to define `layout` and `pixels`.
    """

    auto_class = transformers.AutoModelForImageTextToText
    has_features = True
    """Whether `features` can be used. If not, every pass takes `plain_inputs`."""

    def __init__(self, name: str, image_settings: Mapping[str, Any]) -> None:
        super().__init__(name, image_settings)
        self.processor = self.load_processor()
        """The processor that `load_processor` returned."""

    @property
    def image_token(self) -> int:
        """The id of the tokens whose embeddings come from an image."""
        return int(self.config.image_token_id)

    @property
    def placeholder(self) -> int:
        """The id of the one token that the chat template writes for an image."""
        return self.image_token

    @property
    def deep_features(self) -> int:
        """How many more embeddings an image token has, which enter at deeper layers."""
        return 0

    def load_processor(self) -> Any:
        """Load the processor, with `image_settings`. A checkpoint of full weights includes it."""
        return transformers.AutoProcessor.from_pretrained(self.name, **self.image_settings)

    @abstractmethod
    def layout(self, image: PIL.Image.Image) -> Layout:
        """The tokens that stand for an image. They may depend on its size alone."""

    @abstractmethod
    def pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        """The tower's inputs for one image, on the CPU. It runs on a thread, ahead of time."""

    def features(self, model: Any, pixels: Mapping[str, Tensor]) -> Tensor:
        """One image's embeddings, shaped (image tokens, (1 + deep features) * hidden size)."""
        inputs = {name: tensor.to(model.device) for name, tensor in pixels.items()}
        output = model.model.get_image_features(**inputs).pooler_output
        return torch.cat(list(output)).flatten(0, -2)

    def projector(self, model: Any) -> list[torch.nn.Module]:
        """The modules between the vision tower and the decoder. `train.vision` needs them."""
        return []

    def deep_inputs(self, is_image: Tensor, features: Sequence[Tensor]) -> dict[str, Any]:
        """The decoder's keywords for the deep features, each shaped (image tokens, hidden size).

        `is_image` is shaped (batch, tokens).
        """
        return {}

    def plain_inputs(self, tokens: Tensor, images: Sequence[PIL.Image.Image]) -> dict[str, Any]:
        """Return the inputs that the model's own forward pass takes beside `tokens`.

        `tokens` is shaped (1, tokens). dart compares its fast path with that pass when the model
        loads, and uses that pass instead if they disagree.
        """
        text = str(self.processor.image_token) * len(images)
        inputs = dict(self.processor(text=[text], images=[list(images)], return_tensors="pt"))
        own_tokens = inputs.pop("input_ids")
        inputs.pop("attention_mask", None)
        for name in inputs.keys() & {"token_type_ids", "mm_token_type_ids"}:
            marked = own_tokens[inputs[name] != 0]
            inputs[name] = torch.isin(tokens, marked).to(inputs[name].dtype)
        return inputs
