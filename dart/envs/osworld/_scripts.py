"""Actions as pyautogui scripts. A model's text enters one only through `ascii()`."""

import re
import unicodedata

from msgspec.structs import replace

from dart.records import Action

_PREFIX = "import pyautogui; import time; pyautogui.FAILSAFE = False; "
_SCROLL_CLICKS = 5
_KEY_INTERVAL = 0.02
_UPSTREAM_KEY_INTERVAL = 0.1
_UPSTREAM_PAUSE_BEFORE_ENTER = 0.5
_PIECE = 200
"""Characters. Even the slowest text of this length is typed within the guest's 120 s."""
_CLICKS = {
    "click": "click({}, button='left')",
    "left_double": "doubleClick({}, button='left')",
    "right_single": "click({}, button='right')",
    "middle_single": "click({}, button='middle')",
    "left_triple": "tripleClick({}, button='left')",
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


def in_pieces(action: Action) -> list[Action]:
    """Split the typing of a long text, so that no command takes too long."""
    text = action.text
    if action.kind != "type" or not text:
        return [action]
    starts = range(0, len(text), _PIECE)
    return [replace(action, text=text[start : start + _PIECE]) for start in starts]


def command_for(
    action: Action, screen: tuple[int, int], *, upstream: bool = False
) -> list[str] | None:
    """None for an action that does nothing on a desktop. `upstream` types at DART-GUI's pace."""
    text = action.text or ""
    if action.kind != "type":
        lines = _calls(action, screen)
    elif not upstream:
        lines = _typing(text, _KEY_INTERVAL)
    else:
        lines = _typing(text.removesuffix("\n"), _UPSTREAM_KEY_INTERVAL)
        if text.endswith("\n"):
            lines += [f"time.sleep({_UPSTREAM_PAUSE_BEFORE_ENTER})", "pyautogui.press('enter')"]
    return ["python", "-c", _PREFIX + "\n".join(lines)] if lines else None


def _calls(action: Action, screen: tuple[int, int]) -> list[str]:
    point = _pixel(action.x, action.y, screen)
    target = _pixel(action.to_x, action.to_y, screen)
    keys = [ascii(_KEY_NAMES.get(key, key)) for key in action.keys]
    calls = []
    match action.kind:
        case kind if kind in _CLICKS and point:
            calls = _holding(keys, _CLICKS[kind].format(point))
        case "mousedown" | "mouseup" if point:
            function = "mouseDown" if action.kind == "mousedown" else "mouseUp"
            button = action.button if action.button in ("middle", "right") else "left"
            calls = _holding(keys, f"{function}({point}, button={button!a})")
        case "drag" if point and target:
            calls = [f"moveTo({point})", f"dragTo({target}, duration=1.0)"]
        case "scroll":
            wheel = "hscroll" if action.direction in ("left", "right") else "scroll"
            clicks = _wheel_clicks(action)
            calls = _holding(keys, f"{wheel}({clicks}, {point})" if point else f"{wheel}({clicks})")
        case "hotkey" | "press" if keys:
            calls = [f"hotkey({', '.join(keys)})"]
        case "keydown" | "keyup":
            calls = [f"{'keyDown' if action.kind == 'keydown' else 'keyUp'}({key})" for key in keys]
    return [f"pyautogui.{call}" for call in calls]


def _holding(keys: list[str], call: str) -> list[str]:
    presses = [f"keyDown({key})" for key in keys]
    releases = [f"keyUp({key})" for key in reversed(keys)]
    return [*presses, call, *releases]


def _wheel_clicks(action: Action) -> int:
    """A wheel turns by whole notches, and the smallest scroll still turns it by one."""
    if action.notches is None:
        count = _SCROLL_CLICKS
    else:
        count = max(round(action.notches), 1) if action.notches else 0
    return count if action.direction in ("up", "right") else -count


def _typing(text: str, interval: float) -> list[str]:
    keyless = ("Cc", "Cs")  # control characters and lone surrogates
    text = "".join(c for c in text if c in "\t\n" or unicodedata.category(c) not in keyless)
    lines = []
    for number, run in enumerate(_UNTYPABLE.split(text)):
        if number % 2:
            lines.append(f"send({run!a})")
        elif run:
            lines.append(f"pyautogui.write({run!a}, interval={interval})")
    return [_SEND, *lines] if _UNTYPABLE.search(text) else lines


def _pixel(x: float | None, y: float | None, screen: tuple[int, int]) -> str | None:
    if x is None or y is None:
        return None
    return ", ".join(
        str(min(max(round(at), 0), side - 1)) for at, side in zip((x, y), screen, strict=True)
    )
