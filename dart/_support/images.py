"""PNG files, and the size at which a Qwen2.5-VL model sees them."""

import io
import math
import struct
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

import pybase64

if TYPE_CHECKING:
    import PIL.Image

Point = tuple[float, float]

PATCH = 28
"""Pixels on the side of one image token."""
MIN_PIXELS = 100 * PATCH**2
MAX_PNG_MIB = 32
MAX_MEGAPIXELS = 64
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_START = _SIGNATURE + b"\0\0\0\rIHDR"
_END = b"IEND\xaeB`\x82"


def png_size(data: bytes) -> tuple[int, int] | None:
    """Width and height, or None unless `data` is a whole PNG file within the limits."""
    return None if png_flaw(data) else _stated_size(data)


def png_flaw(data: bytes) -> str:
    """Why `data` cannot be a screenshot, as the rest of a sentence about it. Empty if it can."""
    if len(data) > MAX_PNG_MIB * 2**20:
        return f"is over the limit of {MAX_PNG_MIB} MiB"
    whole = len(data) > 32 and data.startswith(_START) and data.endswith(_END)
    width, height = _stated_size(data) if whole else (0, 0)
    if width * height > MAX_MEGAPIXELS * 10**6:
        return f"has {width} by {height} pixels, over the limit of {MAX_MEGAPIXELS} million"
    return "" if width and height else "is not a whole PNG file"


def _stated_size(data: bytes) -> tuple[int, int]:
    width, height = struct.unpack_from(">II", data, len(_START))
    return width, height


def plain_png(width: int, height: int, grey: int = 128) -> bytes:
    """Make a PNG file of one shade of grey."""

    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress((b"\0" + bytes([grey]) * width) * height)
    return _SIGNATURE + chunk(header) + chunk(pixels) + chunk(b"IEND")


def resized(
    width: int, height: int, max_pixels: int, min_pixels: int = MIN_PIXELS, patch: int = PATCH
) -> tuple[int, int]:
    """The size that the model's processor makes of an image. Its points are in those pixels."""
    sides = (width, height)
    if max(sides) > 200 * min(sides):
        raise ValueError(f"an image of {width} by {height} pixels is too narrow for the model")
    patches = [max(1, round(side / patch)) for side in sides]
    if math.prod(patches) * patch**2 > max_pixels:
        shrink = math.sqrt(width * height / max_pixels)
        patches = [max(1, math.floor(side / shrink / patch)) for side in sides]
    elif math.prod(patches) * patch**2 < min_pixels:
        grow = math.sqrt(min_pixels / (width * height))
        patches = [math.ceil(side * grow / patch) for side in sides]
    return patches[0] * patch, patches[1] * patch


def shrunk_size(size: tuple[int, int], max_pixels: int | None) -> tuple[int, int]:
    """The size at which dart sends an image: its own, or less if that is over `max_pixels`.

    It is the size that Qwen2.5-VL's processor would choose, which then resizes no further.
    """
    area = math.prod(size)
    if max_pixels is None or area <= max_pixels:
        return size
    if max(size) <= 100 * min(size):
        return resized(*size, max_pixels, min_pixels=0)
    # A strip may end up less than one patch wide.
    short = max(int(min(size) * math.sqrt(max_pixels / area)), 1)
    long = min(max(size), max_pixels // short)
    return (long, short) if size[0] > size[1] else (short, long)


def shrink_png(png: bytes, size: tuple[int, int]) -> bytes:
    """Resize a PNG file to this width and height, in plain RGB. It blocks."""
    import PIL.Image  # slow to load

    image = PIL.Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    file = io.BytesIO()
    image.resize(size, PIL.Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    return file.getvalue()


def image_bytes(written: object, folder: Path) -> bytes:
    """Return the file that a table means by a path, a data: URL, bytes, or an object with one.

    A relative path starts in `folder`. It blocks, and raises `ValueError` with the reason.
    """
    match written:
        case bytes():
            return written
        case {"bytes": str(encoded)}:
            return pybase64.b64decode(encoded)
        case (
            {"bytes": bytes(inner)}
            | {"url": str(inner)}
            | {"image": str(inner)}
            | {"path": str(inner)}
        ):
            return image_bytes(inner, folder)
        case str() if written.startswith("data:"):
            return pybase64.b64decode(written.partition(",")[2])
        case str() if written.startswith(("http://", "https://")):
            raise ValueError("it is an address, and dart downloads none")
        case str():
            return _read_file(folder / written.removeprefix("file://"))
    raise ValueError("it is neither a path nor a data: URL")


def _read_file(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_PNG_MIB * 2**20:
            raise ValueError(f"{path} is over the limit of {MAX_PNG_MIB} MiB")
        if not path.is_file():
            raise ValueError(f"{path} is no file")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None


def open_image(data: bytes) -> "PIL.Image.Image":
    """Read the head of an image file, or raise `ValueError` with what is wrong."""
    import PIL.Image  # slow to load

    try:
        image = PIL.Image.open(io.BytesIO(data), formats=_FORMATS)
    except PIL.UnidentifiedImageError:
        raise ValueError("no PNG, JPEG, WebP or GIF") from None
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(error) from None
    if image.width * image.height > MAX_MEGAPIXELS * 10**6:
        raise ValueError(f"over the limit of {MAX_MEGAPIXELS} million pixels")
    return image


def to_plain_png(data: bytes, max_pixels: int | None) -> bytes:
    """Convert an image to plain RGB, which a server and the learner cannot read differently.

    It blocks, and raises `ValueError` with the reason if `data` is no image within the limits.
    """
    import PIL.Image  # slow to load
    import PIL.ImageOps

    image = open_image(data)
    try:
        image.load()
        is_plain = (image.format, image.mode) == ("PNG", "RGB") and not image.info
        if is_plain and shrunk_size(image.size, max_pixels) == image.size and not png_flaw(data):
            return data
        upright = PIL.ImageOps.exif_transpose(image).convert("RGBA")
        flat = PIL.Image.new("RGB", upright.size, "white")
        flat.paste(upright, mask=upright)
        file = io.BytesIO()
        size = shrunk_size(flat.size, max_pixels)
        flat.resize(size, PIL.Image.Resampling.BICUBIC).save(file, "PNG", compress_level=1)
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise ValueError(error) from None
    return file.getvalue()
