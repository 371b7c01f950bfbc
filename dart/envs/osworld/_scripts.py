"""Actions as pyautogui scripts. A model's text enters one only through `ascii()`."""

import re
import unicodedata

from dart.records import Action

_PREFIX = "import pyautogui; import time; pyautogui.FAILSAFE = False; "
_SCROLL_CLICKS = 5
_KEY_INTERVAL = 0.02
_CLICKS = {
    "click": "click({}, button='left')",
    "left_double": "doubleClick({}, button='left')",
    "right_single": "click({}, button='right')",
    "hover": "moveTo({})",
}
_KEY_NAMES = {"cmd": "win", "meta": "win", "super": "win", "control": "ctrl"}
# pyautogui skips what the keyboard lacks, and types `<` as `>`.
_UNTYPABLE = re.compile(r"([^\t\n -;=-~]+)")
_SEND = """
def send(text):
    from Xlib import X, display
    from Xlib.ext import xtest
    server = display.Display()
    first, last = server.display.info.min_keycode, server.display.info.max_keycode
    rows = server.get_keyboard_mapping(first, last - first + 1)
    spare = [first + n for n, row in enumerate(rows) if not any(row)] or [last]
    for start in range(0, len(text), len(spare)):
        codes = [ord(character) for character in text[start : start + len(spare)]]
        keys = spare[: len(codes)]
        for key, code in zip(keys, codes):
            server.change_keyboard_mapping(key, [(code if code < 256 else 0x1000000 | code,) * 2])
        server.sync()
        time.sleep(0.1)
        for key in keys:
            xtest.fake_input(server, X.KeyPress, key)
            xtest.fake_input(server, X.KeyRelease, key)
        server.sync()
        time.sleep(0.3)
        for key in keys:
            server.change_keyboard_mapping(key, [tuple(rows[key - first])])
    server.sync()
"""
"""Lends each character an unused key, and gives the application time to look it up."""


def command_for(action: Action, screen: tuple[int, int]) -> list[str] | None:
    """None for an action that does nothing on a desktop."""
    lines = _typing(action.text or "") if action.kind == "type" else _calls(action, screen)
    return ["python", "-c", _PREFIX + "\n".join(lines)] if lines else None


def _calls(action: Action, screen: tuple[int, int]) -> list[str]:
    point = _pixel(action.x, action.y, screen)
    target = _pixel(action.to_x, action.to_y, screen)
    keys = [ascii(_KEY_NAMES.get(key, key)) for key in action.keys]
    calls = []
    match action.kind:
        case kind if kind in _CLICKS and point:
            calls = [_CLICKS[kind].format(point)]
        case "drag" if point and target:
            calls = [f"moveTo({point})", f"dragTo({target}, duration=1.0)"]
        case "scroll":
            wheel = "hscroll" if action.direction in ("left", "right") else "scroll"
            clicks = _SCROLL_CLICKS if action.direction in ("up", "right") else -_SCROLL_CLICKS
            calls = [f"{wheel}({clicks}, {point})" if point else f"{wheel}({clicks})"]
        case "hotkey" | "press" if keys:
            calls = [f"hotkey({', '.join(keys)})"]
        case "keydown" | "keyup":
            calls = [f"{'keyDown' if action.kind == 'keydown' else 'keyUp'}({key})" for key in keys]
    return [f"pyautogui.{call}" for call in calls]


def _typing(text: str) -> list[str]:
    keyless = ("Cc", "Cs")  # control characters and lone surrogates
    text = "".join(c for c in text if c in "\t\n" or unicodedata.category(c) not in keyless)
    lines = []
    for number, run in enumerate(_UNTYPABLE.split(text)):
        if number % 2:
            lines.append(f"send({run!a})")
        elif run:
            lines.append(f"pyautogui.write({run!a}, interval={_KEY_INTERVAL})")
    return [_SEND, *lines] if _UNTYPABLE.search(text) else lines


def _pixel(x: float | None, y: float | None, screen: tuple[int, int]) -> str | None:
    if x is None or y is None:
        return None
    return ", ".join(
        str(min(max(round(at), 0), side - 1)) for at, side in zip((x, y), screen, strict=True)
    )
