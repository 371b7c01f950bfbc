"""From token ids and images to the embeddings and positions that a decoder takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import PIL.Image
import torch
from torch import Tensor
from transformers import BatchFeature

from dart._support.blame import wrong_result
from dart.models._family import Layout, ModelFamily, VisionFamily
from dart.models._features import FeatureCache, Picture
from dart.models._limits import Limits

_MAX_IMAGE_TOKENS = 2**20


class ImageMismatch(ValueError):
    """A prompt's image tokens are not those of its images."""


@dataclass(frozen=True)
class ModelInputs:
    """One sequence, ready for the model."""

    keys: list[int]
    """Token ids, except that an image's tokens are negative and name the image and the row.

    So two sequences give the same results for as long as their keys are equal.
    """
    positions: Tensor
    """Shaped (tokens,), or (axes, tokens)."""
    pictures: Mapping[int, Picture]
    """By the number that the keys name them with."""


@dataclass
class _ImageSpan:
    """Consecutive rows of one image's features."""

    image: int
    start: int
    end: int


class InputBuilder:
    """Builds a model's inputs in the same way for the learner and the embedded server."""

    def __init__(self, family: ModelFamily, model: Any) -> None:
        self.family = family
        self.image_token: int | None = None
        self.features: FeatureCache | None = None
        if isinstance(family, VisionFamily):
            self.image_token = family.image_token
            self.features = FeatureCache(family, model) if family.has_features else None
        self._model = model
        self.limits = Limits.of(model.config)
        self.context = self.limits.context

    def read(self, tokens: Sequence[int], pictures: Sequence[Picture] = ()) -> ModelInputs:
        """`tokens` must already hold every token of each image, as a server's prompt does."""
        layouts = [layout_of(self.family, picture.size) for picture in pictures]
        places = [place for place, token in enumerate(tokens) if token == self.image_token]
        image_keys = [
            key
            for picture, layout in zip(pictures, layouts, strict=True)
            for key in _image_keys(picture, self._image_tokens(layout))
        ]
        if len(places) != len(image_keys):
            raise ImageMismatch(
                f"it has {len(places)} image tokens, for images of {len(image_keys)}"
            )
        keys = list(tokens)
        for place, key in zip(places, image_keys, strict=True):
            keys[place] = key
        numbered = {_image_number(picture): picture for picture in pictures}
        return ModelInputs(keys, self.family.positions(tokens, layouts), numbered)

    def image_rows(self, keys: Sequence[int], pictures: Mapping[int, Picture]) -> Tensor | None:
        """The features of the image tokens among `keys`, with one row for each."""
        rows = [
            self._checked_features(pictures[span.image])[span.start : span.end]
            for span in _image_spans(keys)
        ]
        return torch.cat(rows) if rows else None

    def embed(
        self, table: torch.nn.Module, keys: Tensor, image_rows: Tensor | None
    ) -> tuple[Tensor, dict[str, Any]]:
        """From keys shaped (batch, tokens) to (batch, tokens, hidden size).

        It also gives the decoder's keywords for the features that enter at deeper layers.
        """
        embedded: Tensor = table(keys.clamp(min=0))
        if image_rows is None:
            return embedded, {}
        assert isinstance(self.family, VisionFamily)
        is_image = keys < 0
        first, *deep = image_rows.to(embedded).split(embedded.shape[-1], -1)
        embedded = embedded.masked_scatter(is_image[..., None], first)
        return embedded, self.family.deep_inputs(is_image, deep)

    def plain_inputs(
        self,
        keys: Sequence[int],
        pictures: Mapping[int, Picture],
        device: torch.device,
        dtype: torch.dtype,
    ) -> dict[str, Any]:
        """The keywords of the model's own forward pass, for one sequence with whole images."""
        tokens = torch.tensor([[self.image_token if key < 0 else key for key in keys]])
        inputs = {"input_ids": tokens}
        images = [pictures[span.image].decode() for span in _image_spans(keys)]
        if images:
            assert isinstance(self.family, VisionFamily)
            inputs |= self.family.plain_inputs(tokens, images)
        return dict(BatchFeature(inputs).to(device=device, dtype=dtype))

    def _image_tokens(self, layout: Layout) -> int:
        assert self.image_token is not None
        return layout.tokens.count(self.image_token)

    def _checked_features(self, picture: Picture) -> Tensor:
        assert self.features is not None
        assert isinstance(self.family, VisionFamily)
        features = self.features.get(picture)
        width = (1 + self.family.deep_features) * self._model.get_input_embeddings().embedding_dim
        expected = (self._image_tokens(layout_of(self.family, picture.size)), width)
        if features.shape != expected:
            raise wrong_result(
                "the model's family",
                type(self.family),
                f"features shaped {tuple(features.shape)}",
                f"{expected}, with one embedding for each image token of its layout",
            )
        return features


@lru_cache(maxsize=64)
def layout_of(family: ModelFamily, size: tuple[int, int]) -> Layout:
    """The layout of any image of this size."""
    if not isinstance(family, VisionFamily):
        raise ImageMismatch("the model takes no images")
    return family.layout(PIL.Image.new("RGB", size))


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens both start with."""
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def _image_number(picture: Picture) -> int:
    return int(picture.sha256[:10], 16)


def _image_keys(picture: Picture, rows: int) -> list[int]:
    first = _image_number(picture) * _MAX_IMAGE_TOKENS
    return [~(first + row) for row in range(rows)]


def _image_spans(keys: Sequence[int]) -> list[_ImageSpan]:
    spans: list[_ImageSpan] = []
    for key in keys:
        if key >= 0:
            continue
        image, row = divmod(~key, _MAX_IMAGE_TOKENS)
        if spans and spans[-1].image == image and spans[-1].end == row:
            spans[-1].end += 1
        else:
            spans.append(_ImageSpan(image, row, row + 1))
    return spans
