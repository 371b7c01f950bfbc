"""The images of an agent's requests, as the model server and the learner both see them."""

import hashlib
import io

import pybase64

from dart._support.images import MAX_MEGAPIXELS, png_flaw, shrunk_size
from dart.gateway._faults import BadRequest
from dart.records import Image
from dart.store import RunFolder

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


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
    """Convert an image to plain RGB, which a server and the learner cannot read differently."""
    import PIL.Image  # slow to load
    import PIL.ImageOps

    head, _, encoded = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise BadRequest("the agent sent an image's address. Send its bytes, as a data: URL.")
    try:
        data = pybase64.b64decode(encoded)
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
        if image.width * image.height > MAX_MEGAPIXELS * 10**6:
            raise ValueError(f"over the limit of {MAX_MEGAPIXELS} million pixels")
        image.load()
        is_plain = (image.format, image.mode) == ("PNG", "RGB") and not image.info
        if is_plain and image.width * image.height <= max_pixels and not png_flaw(data):
            return data
        upright = PIL.ImageOps.exif_transpose(image).convert("RGBA")
        flat = PIL.Image.new("RGB", upright.size, "white")
        flat.paste(upright, mask=upright)
        file = io.BytesIO()
        size = shrunk_size(flat.size, max_pixels)
        flat.resize(size, PIL.Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        reason = "no PNG, JPEG, WebP or GIF" if "BytesIO" in str(error) else error
        raise BadRequest(f"the agent sent an image that cannot be read ({reason}).") from None
    return file.getvalue()
