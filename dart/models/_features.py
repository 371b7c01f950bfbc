"""A cache of images' features. An image is encoded once while the tower's weights stay the same."""

import io
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import PIL.Image
import torch
from torch import Tensor

from dart.models._family import VisionFamily

_MAX_BYTES = 2 * 2**30
_MAX_IMAGES = 512
_MAX_IMAGES_OF_AN_UPDATE = 100_000
_SHARE_AHEAD = 0.8
"""The rest of the room is for the images that an update has to encode after all."""
_MAX_PREFETCHED = 10  # 50 MB each at 1080p
_THREADS_FOR_A_GPU = 4


@dataclass(frozen=True)
class Picture:
    """An image that is read only if its features are not cached."""

    sha256: str
    size: tuple[int, int]
    read: Callable[[], bytes] = field(compare=False)

    def decode(self) -> PIL.Image.Image:
        return PIL.Image.open(io.BytesIO(self.read())).convert("RGB")


class FeatureCache:
    """Keeps the most recently used features in host memory, since GPU memory is scarcer."""

    def __init__(self, family: VisionFamily, model: Any) -> None:
        self.images_encoded = 0
        self.room: float | None = None
        """Bytes that it may hold from one `trim` to the next, in place of its lasting limit."""
        self._bytes = 0
        self._bytes_ahead = 0
        self._family = family
        self._model = model
        self._on_gpu = model.device.type == "cuda"
        self._features = OrderedDict[str, Tensor]()
        self._prefetched: dict[str, Future[dict[str, Tensor]]] = {}
        self._threads = ThreadPoolExecutor(_THREADS_FOR_A_GPU if self._on_gpu else 1)

    def prefetch(self, pictures: Iterable[Picture]) -> None:
        """Have threads turn these into pixels, in place of those that were asked for before."""
        missing = {one.sha256: one for one in pictures if one.sha256 not in self._features}
        earlier = self._prefetched
        self._prefetched = {}
        for name, picture in islice(missing.items(), _MAX_PREFETCHED):
            begun = earlier.pop(name, None)
            self._prefetched[name] = begun or self._threads.submit(self._pixels, picture)
        for unwanted in earlier.values():
            unwanted.cancel()

    def get(self, picture: Picture) -> Tensor:
        """Its features on the model's device, with one row for each image token."""
        if picture.sha256 in self._features:
            self._features.move_to_end(picture.sha256)
            return self._features[picture.sha256].to(self._model.device)
        features = self._encode(picture)
        self._features[picture.sha256] = features.cpu()
        self._bytes += features.nbytes
        if self.room is None:
            self.trim()
        else:
            self._evict(self.room, _MAX_IMAGES_OF_AN_UPDATE)
        return features

    def encode_ahead(self, pictures: Sequence[Picture]) -> None:
        """Encode these now, as far as there is room to keep them until they are needed."""
        for number, picture in enumerate(pictures):
            self.prefetch(pictures[number : number + _MAX_PREFETCHED])
            if self._bytes_ahead >= _SHARE_AHEAD * (self.room or _MAX_BYTES):
                return
            with torch.no_grad():
                self._bytes_ahead += self.get(picture).nbytes

    def trim(self) -> None:
        """Shrink to the lasting limit."""
        self._bytes_ahead = 0
        self._evict(min(self.room or _MAX_BYTES, _MAX_BYTES), _MAX_IMAGES)

    def clear(self) -> None:
        """Forget everything, because the tower's weights may have changed."""
        self._features.clear()
        self._bytes = 0

    def reset(self) -> None:
        """Forget everything, and the count of images too."""
        self.clear()
        self.images_encoded = 0

    def _encode(self, picture: Picture) -> Tensor:
        prefetched = self._prefetched.pop(picture.sha256, None)
        pixels = prefetched.result() if prefetched else self._pixels(picture)
        self.images_encoded += 1
        with torch.no_grad():
            return self._family.features(self._model, pixels)

    def _pixels(self, picture: Picture) -> dict[str, Tensor]:
        pixels = self._family.pixels(picture.decode())
        if not self._on_gpu:
            return pixels
        # From pinned memory, a copy joins the GPU's queue instead of waiting for it to empty.
        with torch.cuda.device(self._model.device):
            return {name: tensor.pin_memory() for name, tensor in pixels.items()}

    def _evict(self, max_bytes: float, max_images: int) -> None:
        while len(self._features) > (1 if self._bytes > max_bytes else max_images):
            _, oldest = self._features.popitem(last=False)
            self._bytes -= oldest.nbytes
