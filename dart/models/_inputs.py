"""From token ids and images to the embeddings and positions that a decoder takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dart.models._vision import FAMILIES, ImageMismatch, Picture

_ROWS = 2**20
"""More than any image has tokens."""


@dataclass(frozen=True)
class ModelInputs:
    keys: list[int]
    """Token ids, but for an image's tokens, which are negative and name the image and the row.

    So two readings give the same results for as long as their keys are equal.
    """
    positions: Tensor
    """Shaped (tokens,), or (3, tokens) for rotary positions in time, height and width."""
    pictures: Mapping[int, Picture]


class InputBuilder:
    def __init__(self, model: Any, name: str, image_settings: Mapping[str, Any]) -> None:
        family = FAMILIES.get(model.config.model_type)
        self.vision = family(model, name, image_settings) if family else None
        text_config = model.config.get_text_config()
        self.context: int = getattr(text_config, "max_position_embeddings", 4096)

    def read(self, tokens: Sequence[int], pictures: Sequence[Picture] = ()) -> ModelInputs:
        keys, positions = list(tokens), torch.arange(len(tokens))
        if (vision := self.vision) is None:
            if pictures:
                raise ImageMismatch("the model takes no images")
            return ModelInputs(keys, positions, {})
        places = [index for index, token in enumerate(tokens) if token == vision.token]
        layouts = [vision.layout(picture.size) for picture in pictures]
        counts = [layout.tokens.count(vision.token) for layout in layouts]
        if len(places) != sum(counts):
            raise ImageMismatch(f"it has {len(places)} image tokens, for images of {sum(counts)}")
        if any(layout.grid for layout in layouts):
            positions = positions.repeat(3, 1)
        for picture, layout, count in zip(pictures, layouts, counts, strict=True):
            own, places, first_key = places[:count], places[count:], ~(_number(picture) * _ROWS)
            for row, place in enumerate(own):
                keys[place] = first_key - row
            if layout.grid:
                _spread_over_grid(positions, own[0], *layout.grid)
        return ModelInputs(keys, positions, {_number(picture): picture for picture in pictures})

    def image_rows(self, keys: Sequence[int], pictures: Mapping[int, Picture]) -> Tensor | None:
        """The features of the image tokens among `keys`, in order."""
        runs: list[tuple[int, list[int]]] = []
        for number, row in (divmod(~key, _ROWS) for key in keys if key < 0):
            if not runs or runs[-1][0] != number:
                runs.append((number, []))
            runs[-1][1].append(row)
        if not (runs and self.vision):
            return None
        return torch.cat([self.vision.features(pictures[number])[rows] for number, rows in runs])

    @staticmethod
    def embed(table: torch.nn.Module, keys: Tensor, image_rows: Tensor | None) -> Tensor:
        embedded: Tensor = table(keys.clamp(min=0))
        if image_rows is None:
            return embedded
        return embedded.masked_scatter((keys < 0)[..., None], image_rows.to(embedded))


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens both start with."""
    differences = (n for n, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _number(picture: Picture) -> int:
    return int(picture.sha256[:10], 16)


def _spread_over_grid(positions: Tensor, start: int, rows: int, columns: int) -> None:
    """An image's tokens count by row and column, and the text goes on from the larger."""
    cells, end = torch.arange(rows * columns), start + rows * columns
    offsets = torch.stack([torch.zeros_like(cells), cells // columns, cells % columns])
    positions[:, start:end] = int(positions[0, start]) + offsets
    positions[:, end:] -= rows * columns - max(rows, columns)
