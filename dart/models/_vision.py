"""Images as tokens and as features. The vision tower is frozen, so each is computed once."""

import io
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any

import PIL.Image
import torch
import transformers
from torch import Tensor

_CACHE_BYTES = 2 * 2**30
_CACHE_IMAGES = 512
_EXPECTED_IMAGES = 10  # 50 MB each at 1080p


class ImageMismatch(ValueError):
    """A prompt's image tokens are not those of its images."""


@dataclass(frozen=True)
class Picture:
    sha256: str
    size: tuple[int, int]
    read: Callable[[], bytes] = field(compare=False)

    def decode(self) -> PIL.Image.Image:
        return PIL.Image.open(io.BytesIO(self.read())).convert("RGB")


@dataclass(frozen=True)
class Layout:
    tokens: list[int]
    """What replaces the chat template's placeholder."""
    grid: tuple[int, int] | None = None
    """Rows and columns, for a model whose positions follow the image."""


class Vision(ABC):
    def __init__(self, model: Any, name: str, settings: Mapping[str, Any]) -> None:
        self.token: int = model.config.image_token_id
        self.layout = lru_cache(maxsize=64)(self._layout_of_size)
        self.images_seen = 0
        self._model = model
        self._processor = self._load_processor(name, settings)
        self._features = OrderedDict[str, Tensor]()
        self._coming: dict[str, Future[dict[str, Tensor]]] = {}
        self._decoder = ThreadPoolExecutor(1)

    def expect(self, pictures: Iterable[Picture]) -> None:
        """Have a thread turn these into pixels, and drop what was expected before."""
        new = {one.sha256: one for one in pictures if one.sha256 not in self._features}
        before, self._coming = self._coming, {}
        for name, picture in islice(new.items(), _EXPECTED_IMAGES):
            begun = before.pop(name, None)
            self._coming[name] = begun or self._decoder.submit(self._read, picture)
        for unwanted in before.values():
            unwanted.cancel()

    def features(self, picture: Picture) -> Tensor:
        """One row for each of its image tokens, on the CPU."""
        cache = self._features
        if picture.sha256 not in cache:
            coming = self._coming.pop(picture.sha256, None)
            pixels = coming.result() if coming else self._read(picture)
            on_device = {name: one.to(self._model.device) for name, one in pixels.items()}
            with torch.no_grad():
                output = self._model.model.get_image_features(**on_device)
            cache[picture.sha256] = torch.cat(list(output.pooler_output)).flatten(0, -2).cpu()
            self.images_seen += 1
        cache.move_to_end(picture.sha256)
        while len(cache) > 1 and (
            len(cache) > _CACHE_IMAGES or sum(one.nbytes for one in cache.values()) > _CACHE_BYTES
        ):
            cache.popitem(last=False)
        return cache[picture.sha256]

    def forget(self) -> None:
        self._features.clear()

    def save_processor(self, folder: str) -> None:
        self._processor.save_pretrained(folder)

    def _layout_of_size(self, size: tuple[int, int]) -> Layout:
        return self._layout(PIL.Image.new("RGB", size))

    def _read(self, picture: Picture) -> dict[str, Tensor]:
        return self._pixels(picture.decode())

    @abstractmethod
    def _load_processor(self, name: str, settings: Mapping[str, Any]) -> Any: ...

    @abstractmethod
    def _layout(self, image: PIL.Image.Image) -> Layout: ...

    @abstractmethod
    def _pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]: ...


class _Qwen(Vision):
    def _load_processor(self, name: str, settings: Mapping[str, Any]) -> Any:
        # The whole processor also takes videos, for which it needs torchvision.
        return transformers.AutoImageProcessor.from_pretrained(name, **settings)

    def _layout(self, image: PIL.Image.Image) -> Layout:
        _, *sides = self._processor(images=[image], return_tensors="pt")["image_grid_thw"][0]
        rows, columns = (int(side) // self._processor.merge_size for side in sides)
        return Layout([self.token] * (rows * columns), (rows, columns))

    def _pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        inputs = self._processor(images=[image], return_tensors="pt")
        return {name: inputs[name] for name in ("pixel_values", "image_grid_thw")}


class _SmolVlm(Vision):
    def _load_processor(self, name: str, settings: Mapping[str, Any]) -> Any:
        return transformers.AutoProcessor.from_pretrained(name, **settings)

    def _layout(self, image: PIL.Image.Image) -> Layout:
        text = self._processor.image_token
        inputs = self._processor(text=text, images=[image], add_special_tokens=False)
        return Layout(list(map(int, inputs["input_ids"][0])))

    def _pixels(self, image: PIL.Image.Image) -> dict[str, Tensor]:
        inputs = self._processor.image_processor(images=[[image]], return_tensors="pt")
        return {name: inputs[name] for name in ("pixel_values", "pixel_attention_mask")}


FAMILIES: dict[str, Callable[[Any, str, Mapping[str, Any]], Vision]] = {
    "qwen2_5_vl": _Qwen,
    "idefics3": _SmolVlm,
}
