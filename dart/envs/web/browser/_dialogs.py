"""JavaScript's dialogs, which headless Chromium does not draw, as something to see and answer."""

import io
import textwrap
from contextlib import suppress

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont
from playwright.async_api import Dialog, Error

from dart.envs._browser.input import key_names
from dart.records import Action, Element

_WIDTH = 360
_HEIGHT = 150
_MARGIN = 10
_BUTTON_WIDTH = 64
_BUTTON_HEIGHT = 28
_FONT_SIZE = 14
_LETTER_WIDTH = 7.5
_MOST_LINES = 4

Box = tuple[int, int, int, int]


class Question:
    """An open `confirm` or `prompt`. As in any browser, the page waits until it is answered."""

    def __init__(self, dialog: Dialog, screen: tuple[int, int]) -> None:
        self._dialog = dialog
        self._typed: str | None = None
        width = min(_WIDTH, screen[0])
        left = (screen[0] - width) // 2
        self._box = (left, 0, left + width, min(_HEIGHT, screen[1]))
        self._buttons = {"OK": self._button(0), "Cancel": self._button(1)}

    @property
    def text(self) -> str:
        message = self._dialog.message.encode(errors="replace").decode()
        answer = f' Answer: "{self._answer}"' if self._dialog.type == "prompt" else ""
        return f"Dialog: {message}{answer}"

    @property
    def elements(self) -> tuple[Element, ...]:
        return tuple(
            Element(label, (left + right) // 2, (top + bottom) // 2)
            for label, (left, top, right, bottom) in self._buttons.items()
        )

    async def respond(self, action: Action) -> bool:
        """Carry out the action, and tell whether that closed the dialog."""
        choice = self._button_at(action)
        if action.kind in ("hotkey", "press"):
            choice = {"Enter": "OK", "Escape": "Cancel"}.get("+".join(key_names(action)))
        if action.kind == "type" and action.text:
            line, enter, _ = action.text.partition("\n")
            self._typed = (self._typed or "") + line  # the first key replaces the suggestion
            choice = "OK" if enter else None
        if choice:
            await self.close(accept=choice == "OK")
        return choice is not None

    async def close(self, *, accept: bool) -> None:
        with suppress(Error):  # its page has been closed
            await (self._dialog.accept(self._answer) if accept else self._dialog.dismiss())

    def drawn_over(self, png: bytes | None, screen: tuple[int, int]) -> bytes:
        """Draw the dialog on the screenshot from before it opened."""
        page = PIL.Image.open(io.BytesIO(png)) if png else PIL.Image.new("RGB", screen, "white")
        image = page.convert("RGB")
        draw = PIL.ImageDraw.Draw(image)
        font = PIL.ImageFont.load_default(_FONT_SIZE)
        left, top, right, _ = self._box
        draw.rectangle(self._box, fill="whitesmoke", outline="black")
        letters = int((right - left - 2 * _MARGIN) / _LETTER_WIDTH)
        lines = textwrap.wrap(self.text.removeprefix("Dialog: "), letters)[-_MOST_LINES:]
        draw.multiline_text((left + _MARGIN, top + _MARGIN), "\n".join(lines), "black", font)
        for element in self.elements:
            draw.rectangle(self._buttons[element.label], fill="gainsboro", outline="black")
            draw.text((element.x, element.y), element.label, "black", font, anchor="mm")
        file = io.BytesIO()
        image.save(file, "PNG", compress_level=1)
        return file.getvalue()

    @property
    def _answer(self) -> str:
        return self._dialog.default_value if self._typed is None else self._typed

    def _button(self, place_from_right: int) -> Box:
        _, _, right, bottom = self._box
        right -= _MARGIN + place_from_right * (_BUTTON_WIDTH + _MARGIN)
        bottom -= _MARGIN
        return right - _BUTTON_WIDTH, bottom - _BUTTON_HEIGHT, right, bottom

    def _button_at(self, action: Action) -> str | None:
        if action.kind not in ("click", "left_double") or action.x is None or action.y is None:
            return None
        for label, (left, top, right, bottom) in self._buttons.items():
            if left <= action.x <= right and top <= action.y <= bottom:
                return label
        return None
