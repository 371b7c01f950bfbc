"""The images of an agent's requests, as the model server and the learner both see them."""

import hashlib

import pybase64

from dart._support.images import to_plain_png
from dart.gateway._faults import BadRequest
from dart.records import Image
from dart.store import RunFolder


class ImageCache:
    """An episode's images. An agent sends them again with every call, and each is decoded once."""

    def __init__(self, folder: RunFolder, max_pixels: int) -> None:
        self._folder = folder
        self._max_pixels = max_pixels
        self._known: dict[bytes, Image] = {}

    def take(self, url: str) -> tuple[Image, bytes]:
        """Store the image of a data: URL, and give its record and its PNG file. It blocks."""
        key = hashlib.sha256(url.encode()).digest()
        if image := self._known.get(key):
            return image, self._folder.image_path(image.sha256).read_bytes()
        png = _to_png(url, self._max_pixels)
        image = self._folder.save_image(png)
        self._known[key] = image
        return image, png


def _to_png(url: str, max_pixels: int) -> bytes:
    head, _, encoded = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise BadRequest("the agent sent an image's address. Send its bytes, as a data: URL.")
    try:
        return to_plain_png(pybase64.b64decode(encoded), max_pixels)
    except ValueError as error:
        raise BadRequest(f"the agent sent an image that cannot be read ({error}).") from None
