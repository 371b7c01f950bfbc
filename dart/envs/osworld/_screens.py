"""Whether two screenshots show the same, a text cursor and a panel's clock aside."""

import io

from PIL import Image, ImageChops

from dart.actors import Fault

_SURELY_DIFFERENT_BYTES = 4096
# As shares of the screen's height: at 1080p, 12 by 32 pixels, and 160 wide in a strip of 40.
_CURSOR_WIDTH, _CURSOR_HEIGHT = 1 / 90, 1 / 33
_PANEL_HEIGHT, _CLOCK_WIDTH = 1 / 27, 1 / 6.75


def look_alike(first: bytes, second: bytes) -> bool:
    """It blocks while it decodes them."""
    if abs(len(first) - len(second)) > _SURELY_DIFFERENT_BYTES:
        return False
    before, after = _decode(first), _decode(second)
    if before.size != after.size:
        return False
    changed, (width, height) = ImageChops.difference(before, after), before.size
    panel = round(height * _PANEL_HEIGHT)

    def fits(top: int, bottom: int, wide: float, high: float) -> bool:
        left, upper, right, lower = changed.crop((0, top, width, bottom)).getbbox() or (0, 0, 0, 0)
        return right - left <= wide * height and lower - upper <= high * height

    return (
        fits(panel, height - panel, _CURSOR_WIDTH, _CURSOR_HEIGHT)
        and fits(0, panel, _CLOCK_WIDTH, 1)
        and fits(height - panel, height, _CLOCK_WIDTH, 1)
    )


def _decode(png: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(png), formats=["PNG"]).convert("RGB")
    except (OSError, SyntaxError, ValueError) as error:
        raise Fault(f"a screenshot cannot be decoded ({error})", boundary="environment") from None
