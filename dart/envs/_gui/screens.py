"""Whether two screenshots show the same, a text cursor and a panel's clock aside."""

import io
from collections.abc import Iterable
from typing import TYPE_CHECKING

from dart._support.images import Point
from dart.actors import Fault

if TYPE_CHECKING:
    from PIL.Image import Image

_SURELY_DIFFERENT_BYTES = 4096
# As shares of the screen's height: at 1080p, 12 by 32 pixels, 160 wide in a strip of 40, and 36.
_CURSOR_WIDTH = 1 / 90
_CURSOR_HEIGHT = 1 / 33
_PANEL_HEIGHT = 1 / 27
_CLOCK_WIDTH = 1 / 6.75
_POINTER_REACH = 1 / 30


class Screen:
    """It is decoded once, and only if that is needed."""

    def __init__(self, png: bytes) -> None:
        self.png = png
        self._decoded: Image | None = None

    def looks_like(self, other: "Screen", pointers: Iterable[Point] = ()) -> bool:
        """It blocks. What is around `pointers` does not count either."""
        from PIL import ImageChops  # slow to load

        if abs(len(self.png) - len(other.png)) > _SURELY_DIFFERENT_BYTES:
            return False
        if self._grey.size != other._grey.size:
            return False
        changed = ImageChops.difference(self._grey, other._grey)
        width, height = self._grey.size
        panel = round(height * _PANEL_HEIGHT)
        reach = round(height * _POINTER_REACH)
        for x, y in ((round(x), round(y)) for x, y in pointers):
            x = min(max(x, 0), width)
            y = min(max(y, 0), height)
            changed.paste(0, (x - reach, y - reach, x + reach, y + reach))

        def fits(top: int, bottom: int, wide: float, high: float) -> bool:
            box = changed.crop((0, top, width, bottom)).getbbox() or (0, 0, 0, 0)
            return box[2] - box[0] <= wide * height and box[3] - box[1] <= high * height

        return (
            fits(panel, height - panel, _CURSOR_WIDTH, _CURSOR_HEIGHT)
            and fits(0, panel, _CLOCK_WIDTH, 1)
            and fits(height - panel, height, _CLOCK_WIDTH, 1)
        )

    @property
    def _grey(self) -> "Image":
        import PIL.Image

        try:
            if self._decoded is None:
                self._decoded = PIL.Image.open(io.BytesIO(self.png), formats=["PNG"]).convert("L")
        except (OSError, SyntaxError, ValueError) as error:
            message = f"a screenshot cannot be decoded ({error})"
            raise Fault(message, boundary="environment") from None
        return self._decoded
