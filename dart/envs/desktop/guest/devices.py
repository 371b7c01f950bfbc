"""Actions as mouse and keyboard input. One that makes no sense does nothing."""

import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from Xlib import XK, X
from Xlib.ext import xtest

from .display import Display

_CLICKS = {
    "click": (1, 1),
    "left_double": (1, 2),
    "left_triple": (1, 3),
    "middle_single": (2, 1),
    "right_single": (3, 1),
}
"""Each has its button and how often that is pressed."""
_BUTTONS = {"middle": 2, "right": 3}
_WHEEL = {"up": 4, "down": 5, "left": 6, "right": 7}
_NOTCHES = 5
_DRAG_STEPS = 8
_DRAG_PAUSE = 0.03
_MAX_TEXT = 10_000
_KEY_DELAY_MS = 5
"""LibreOffice takes a key that is pressed again at once for a repeat, and drops it."""
_KEYS = {
    **{
        name.lower(): name
        for name in ["Home", "End", "Insert", "Delete", "Tab", "Escape", "Return", "Menu"]
    },
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    **{prefix + way: way.title() for way in _WHEEL for prefix in ("", "arrow")},
    **dict.fromkeys(["ctrl", "control", "ctrlleft"], "Control_L"),
    **dict.fromkeys(["shift", "shiftleft"], "Shift_L"),
    **dict.fromkeys(["alt", "altleft"], "Alt_L"),
    **dict.fromkeys(["cmd", "meta", "win", "super"], "Super_L"),
    "enter": "Return",
    "esc": "Escape",
    "del": "Delete",
    "space": "space",
    "backspace": "BackSpace",
    "pageup": "Prior",
    "pagedown": "Next",
    "capslock": "Caps_Lock",
    "printscreen": "Print",
}


class Devices:
    def __init__(self, display: Display, settle: Callable[[], None]) -> None:
        self._display = display
        self._settle = settle

    def perform(self, action: dict[str, Any]) -> None:
        kind = action["kind"]
        keys = self._key_codes(action.get("keys", ()))
        is_at_a_point = self._move(action.get("x"), action.get("y"))
        if kind in _CLICKS and is_at_a_point:
            with self._holding(keys):
                self._click(*_CLICKS[kind])
        elif kind in ("mousedown", "mouseup"):
            change = X.ButtonPress if kind == "mousedown" else X.ButtonRelease
            with self._holding(keys):
                self._send(change, _BUTTONS.get(action.get("button", ""), 1))
        elif kind == "drag" and is_at_a_point and "to_x" in action and "to_y" in action:
            self._drag(action)
        elif kind == "scroll" and action.get("direction") in _WHEEL:
            notches = action.get("notches", _NOTCHES)
            with self._holding(keys):
                self._click(_WHEEL[action["direction"]], max(round(notches), 1) if notches else 0)
        elif kind == "type":
            self._type(action.get("text", "")[:_MAX_TEXT])
        elif kind in ("hotkey", "press"):
            self._tap(keys)
        elif kind in ("keydown", "keyup"):
            for key in keys:
                self._send(X.KeyPress if kind == "keydown" else X.KeyRelease, key)
        self._display.connection.sync()

    def _move(self, x: float | None, y: float | None) -> bool:
        if x is None or y is None:
            return False
        x = min(max(round(x), 0), self._display.width - 1)
        y = min(max(round(y), 0), self._display.height - 1)
        xtest.fake_input(self._display.connection, X.MotionNotify, x=x, y=y)
        return True

    def _click(self, button: int, count: int) -> None:
        for _ in range(count):
            self._send(X.ButtonPress, button)
            self._send(X.ButtonRelease, button)

    def _drag(self, action: dict[str, Any]) -> None:
        self._send(X.ButtonPress, 1)
        for step in range(1, _DRAG_STEPS + 1):
            self._display.connection.sync()
            time.sleep(_DRAG_PAUSE)
            x, y = (
                action[axis] + (action[f"to_{axis}"] - action[axis]) * step / _DRAG_STEPS
                for axis in "xy"
            )
            self._move(x, y)
        self._display.connection.sync()
        self._settle()  # the target has to accept the drop first
        self._send(X.ButtonRelease, 1)

    def _type(self, text: str) -> None:
        """A character that the keyboard lacks borrows an unused key."""
        connection = self._display.connection
        spare = self._unused_keys()
        borrowed: dict[str, int] = {}
        for character in text.replace("\r\n", "\n"):
            if character not in "\t\n" and unicodedata.category(character) in ("Cc", "Cs"):
                continue
            codes = self._key_codes([character])
            if not codes and character not in borrowed:
                if len(borrowed) == len(spare):
                    self._give_back(borrowed)
                borrowed[character] = spare[len(borrowed)]
                connection.change_keyboard_mapping(borrowed[character], [(_symbol(character),) * 2])
            self._tap(codes or [borrowed[character]])
        self._give_back(borrowed)

    def _give_back(self, borrowed: dict[str, int]) -> None:
        if borrowed:
            self._display.connection.sync()
            self._settle()  # an application looks a key up only when it gets to it
        for key in borrowed.values():
            self._display.connection.change_keyboard_mapping(key, [(X.NoSymbol,) * 2])
        borrowed.clear()

    def _unused_keys(self) -> list[int]:
        connection = self._display.connection
        first = connection.display.info.min_keycode
        last = connection.display.info.max_keycode
        rows = connection.get_keyboard_mapping(first, last - first + 1)
        return [first + number for number, row in enumerate(rows) if not any(row)] or [last]

    def _key_codes(self, names: list[str]) -> list[int]:
        """Return the keys to press, with Shift where one needs it, or none if one is unknown."""
        connection = self._display.connection
        codes = []
        for name in names:
            named = _KEYS.get(name.lower(), "")
            symbol = _symbol(name) if len(name) == 1 else XK.string_to_keysym(named)
            places = [place for place in connection.keysym_to_keycodes(symbol) if place[1] < 2]
            if not (symbol and places):
                return []
            code, is_shifted = places[0]
            codes += [connection.keysym_to_keycode(XK.XK_Shift_L), code] if is_shifted else [code]
        return list(dict.fromkeys(codes))

    def _tap(self, keys: list[int]) -> None:
        with self._holding(keys):
            pass

    @contextmanager
    def _holding(self, keys: list[int]) -> Iterator[None]:
        for key in keys:
            self._send(X.KeyPress, key)
        yield
        for key in reversed(keys):
            self._send(X.KeyRelease, key)

    def _send(self, event: int, detail: int) -> None:
        delay = _KEY_DELAY_MS if event == X.KeyPress else 0
        xtest.fake_input(self._display.connection, event, detail, delay)


def _symbol(character: str) -> int:
    if character in "\n\t":
        return int(XK.XK_Return if character == "\n" else XK.XK_Tab)
    code = ord(character)
    return code if code < 256 else 0x1000000 | code
