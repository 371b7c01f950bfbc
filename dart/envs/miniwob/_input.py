"""Actions as mouse and keyboard input. One that makes no sense does nothing."""

import anyio
from playwright.async_api import Page

from dart.records import Action

WIDTH = 160
HEIGHT = 210
_SCROLL_PIXELS = 100
_WAIT_SECONDS = 1
_DIRECTIONS = {"up": (0, -1), "down": (0, 1), "left": (-1, 0), "right": (1, 0)}
_NAMED_KEYS = "Alt Backspace Control Delete End Enter Escape Home Meta PageDown PageUp Shift Space"
_KEYS = {
    **{name.lower(): name for name in [*_NAMED_KEYS.split(), "Tab"]},
    **{prefix + way: f"Arrow{way.title()}" for way in _DIRECTIONS for prefix in ("", "arrow")},
    "ctrl": "Control",
    "cmd": "Meta",
    "esc": "Escape",
    "return": "Enter",
    "del": "Delete",
}


async def perform(page: Page, action: Action) -> None:
    point = _on_screen(action.x, action.y)
    target = _on_screen(action.to_x, action.to_y)
    match action.kind:
        case "click" if point:
            await page.mouse.click(*point)
        case "left_double" if point:
            await page.mouse.dblclick(*point)
        case "right_single" if point:
            await page.mouse.click(*point, button="right")
        case "drag" if point and target:
            await page.mouse.move(*point)
            await page.mouse.down()
            await page.mouse.move(*target, steps=8)
            await page.mouse.up()
        case "scroll" if action.direction in _DIRECTIONS:
            across, down = _DIRECTIONS[action.direction]
            await page.mouse.move(*(point or (WIDTH / 2, HEIGHT / 2)))
            await page.mouse.wheel(across * _SCROLL_PIXELS, down * _SCROLL_PIXELS)
        case "type" if action.text:
            await page.keyboard.type(action.text)
        case "hover" if point:
            await page.mouse.move(*point)
        case "hotkey" | "press" | "keydown" | "keyup":
            await _press(page, action)
        case "wait":
            await anyio.sleep(_WAIT_SECONDS)


async def _press(page: Page, action: Action) -> None:
    keys = [
        name if len(name) == 1 and " " <= name <= "~" else _KEYS.get(name.lower(), "")
        for name in action.keys
    ]
    if not all(keys):
        return
    if action.kind != "keyup":
        for key in keys:
            await page.keyboard.down(key)
    if action.kind != "keydown":
        for key in reversed(keys):
            await page.keyboard.up(key)


def _on_screen(x: float | None, y: float | None) -> tuple[float, float] | None:
    if x is not None and y is not None and 0 <= x < WIDTH and 0 <= y < HEIGHT:
        return x, y
    return None
