"""Actions as mouse and keyboard input. One that makes no sense does nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

import anyio
from playwright.async_api import Page

from dart._support.images import Point
from dart.records import NOTCH_PIXELS, Action

_Button = Literal["left", "middle", "right"]

_WAIT_SECONDS = 1
_CLICKS: dict[str, tuple[_Button, int]] = {
    "click": ("left", 1),
    "left_double": ("left", 2),
    "left_triple": ("left", 3),
    "middle_single": ("middle", 1),
    "right_single": ("right", 1),
}
_BUTTONS: dict[str | None, _Button] = {"middle": "middle", "right": "right"}
_DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_NAMED_KEYS = "Alt Backspace Control Delete End Enter Escape Home Meta PageDown PageUp Shift Space"
_KEYS = {
    **{name.lower(): name for name in [*_NAMED_KEYS.split(), "Tab", "Insert"]},
    **{f"f{number}": f"F{number}" for number in range(1, 13)},
    **{prefix + way: f"Arrow{way.title()}" for way in _DIRECTIONS for prefix in ("", "arrow")},
    "ctrl": "Control",
    "cmd": "Meta",
    "win": "Meta",
    "super": "Meta",
    "esc": "Escape",
    "return": "Enter",
    "del": "Delete",
}


async def perform(page: Page, action: Action) -> None:
    assert page.viewport_size is not None
    width = page.viewport_size["width"]
    height = page.viewport_size["height"]
    point = _on_screen(action.x, action.y, width, height)
    target = _on_screen(action.to_x, action.to_y, width, height)
    keys = key_names(action)
    match action.kind:
        case kind if kind in _CLICKS and point:
            button, count = _CLICKS[kind]
            async with _holding(page, keys):
                await page.mouse.click(*point, button=button, click_count=count)
        case "mousedown" | "mouseup" if point:
            change = page.mouse.down if action.kind == "mousedown" else page.mouse.up
            async with _holding(page, keys):
                await page.mouse.move(*point)
                await change(button=_BUTTONS.get(action.button, "left"))
        case "drag" if point and target:
            await page.mouse.move(*point)
            await page.mouse.down()
            await page.mouse.move(*target, steps=8)
            await page.mouse.up()
        case "scroll" if action.direction in _DIRECTIONS:
            across, down = _DIRECTIONS[action.direction]
            pixels = NOTCH_PIXELS * (1 if action.notches is None else action.notches)
            await page.mouse.move(*(point or (width / 2, height / 2)))
            async with _holding(page, keys):
                await page.mouse.wheel(across * pixels, down * pixels)
        case "type" if action.text:
            await page.keyboard.type(action.text.replace("\r\n", "\n"))  # each would be an Enter
        case "hover" if point:
            await page.mouse.move(*point)
        case "hotkey" | "press":
            await _press(page, keys)
            await _release(page, keys)
        case "keydown":
            await _press(page, keys)
        case "keyup":
            await _release(page, keys)
        case "wait":
            await anyio.sleep(_WAIT_SECONDS if action.seconds is None else action.seconds)


def key_names(action: Action) -> list[str]:
    """Return Playwright's names for the action's keys, or none if one of them is unknown."""
    keys = [
        name if len(name) == 1 and " " <= name <= "~" else _KEYS.get(name.lower(), "")
        for name in action.keys
    ]
    return keys if all(keys) else []


async def _press(page: Page, keys: list[str]) -> None:
    for key in keys:
        await page.keyboard.down(key)


async def _release(page: Page, keys: list[str]) -> None:
    for key in reversed(keys):
        await page.keyboard.up(key)


@asynccontextmanager
async def _holding(page: Page, keys: list[str]) -> AsyncIterator[None]:
    """Hold keys during an action. If that fails, its page is never used again."""
    await _press(page, keys)
    yield
    await _release(page, keys)


def _on_screen(x: float | None, y: float | None, width: int, height: int) -> Point | None:
    if x is not None and y is not None and 0 <= x < width and 0 <= y < height:
        return x, y
    return None
