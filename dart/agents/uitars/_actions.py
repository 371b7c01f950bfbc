"""From a call to a typed action in screen pixels."""

import re
from statistics import fmean

from dart.agents.uitars._calls import Call
from dart.records import Action

Scale = tuple[float, float]
"""Screen pixels for each of the model's, across and down."""

_ALIASES = {"left_single": "click", "select": "drag"}
_AT_A_POINT = ("click", "left_double", "right_single", "hover")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_MAX_DIGITS = 20


def needs_point(call: Call) -> bool:
    return _ALIASES.get(call.name, call.name) in _AT_A_POINT


def to_action(call: Call, scale: Scale) -> Action | None:
    kind, given = _ALIASES.get(call.name, call.name), call.arguments
    start = _point(given.get("start_box") or given.get("start_point") or given.get("point"), scale)
    end = _point(given.get("end_box") or given.get("end_point"), scale)
    keys = _keys(given.get("key") or given.get("hotkey") or "")
    direction = given.get("direction", "").strip().lower()
    if kind in _AT_A_POINT and start:
        return Action(kind, *start)
    match kind:
        case "drag" if start and end:
            return Action(kind, *start, *end)
        case "scroll" if direction in ("up", "down", "left", "right"):
            x, y = start or (None, None)
            return Action(kind, x, y, direction=direction)
        case "type" if given.get("content"):
            return Action(kind, text=given["content"])
        case "hotkey" | "press" | "keydown" | "keyup" if keys:
            return Action(kind, keys=keys)
        case "finished":
            return Action(kind, text=given.get("content"))
        case "wait" | "call_user":
            return Action(kind)
    return None


def _point(box: str | None, scale: Scale) -> tuple[float, float] | None:
    """Four numbers are a box, which stands for its centre."""
    numbers = _NUMBER.findall(box or "")
    if len(numbers) not in (2, 4) or max(map(len, numbers)) > _MAX_DIGITS:
        return None
    x, y = (fmean(map(float, numbers[axis::2])) * scale[axis] for axis in (0, 1))
    return round(x, 3), round(y, 3)


def _keys(text: str) -> tuple[str, ...]:
    names = re.sub(r"(?<=\w) ?\+ ?(?=\S)", " ", text).lower().split()
    return tuple(re.sub(r"^arrow(?=left|right|up|down)", "", name) for name in names)
