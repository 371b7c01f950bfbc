"""From UI-TARS's calls to typed actions in screen pixels."""

import re
from statistics import fmean

from dart._support.images import Point, resized
from dart._support.tool_calls import Call
from dart.agents._action_calls import find_calls
from dart.agents._keys import parse_keys
from dart.agents._resizing import scale_point, scaled
from dart.records import Action

Size = tuple[int, int]

_ALIASES = {"left_single": "click", "select": "drag"}
_AT_A_POINT = ("click", "left_double", "right_single", "hover")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_MAX_DIGITS = 20
_ESCAPES = str.maketrans({"\\": r"\\", "'": r"\'", "\n": r"\n", "\t": r"\t"})


def read_actions(reply: str, screen: Size, max_pixels: int) -> list[Action]:
    """Return the actions of a reply to a screenshot of the size `screen`."""
    seen = resized(*screen, max_pixels)
    actions = [_to_action(call, seen, screen) for call in find_calls(reply) or ()]
    return [action for action in actions if action]


def write_call(action: Action, screen: Size, max_pixels: int) -> str | None:
    """Return the call that `read_actions` reads as this action, if there is one."""
    seen = scaled(action, screen, resized(*screen, max_pixels))
    match action.kind:
        case kind if kind in _AT_A_POINT:
            return f"{kind}(start_box='({seen.x:.0f},{seen.y:.0f})')"
        case "drag":
            end = f"end_box='({seen.to_x:.0f},{seen.to_y:.0f})'"
            return f"drag(start_box='({seen.x:.0f},{seen.y:.0f})', {end})"
        case "type" if action.text:
            return f"type(content='{action.text.translate(_ESCAPES)}')"
        case "hotkey":
            return f"hotkey(key='{' '.join(action.keys).translate(_ESCAPES)}')"
        case "scroll":
            return f"scroll(direction='{action.direction}')"
        case "finished":
            return "finished(content='')"
    return None


def is_garbled(reply: str) -> bool:
    """Tell whether DART-GUI's parser would raise: for no `Action:`, or a click with no point."""
    calls = find_calls(reply)
    if calls is None or "Action:" not in reply:  # it knows no other colon
        return True
    return any(_name_of(call) in _AT_A_POINT and not _start_of(call) for call in calls)


def _to_action(call: Call, seen: Size, screen: Size) -> Action | None:
    """None for an unknown call, or one that lacks an argument."""

    def on_screen(point: Point | None) -> Point | None:
        return scale_point(point, seen, screen) if point else None

    name = _name_of(call)
    arguments = call.arguments
    start = on_screen(_start_of(call))
    end = on_screen(_point(arguments.get("end_box") or arguments.get("end_point")))
    keys = parse_keys(arguments.get("key") or arguments.get("hotkey") or "")
    direction = arguments.get("direction", "").strip().lower()
    if name in _AT_A_POINT and start:
        return Action(name, *start)
    match name:
        case "drag" if start and end:
            return Action(name, *start, *end)
        case "scroll" if direction in ("up", "down", "left", "right"):
            x, y = start or (None, None)
            return Action(name, x, y, direction=direction)
        case "type" if arguments.get("content"):
            return Action(name, text=arguments["content"])
        case "hotkey" | "press" | "keydown" | "keyup" if keys:
            return Action(name, keys=keys)
        case "finished":
            return Action(name, text=arguments.get("content"))
        case "wait" | "call_user":
            return Action(name)
    return None


def _name_of(call: Call) -> str:
    return _ALIASES.get(call.name, call.name)


def _start_of(call: Call) -> Point | None:
    given = call.arguments
    return _point(given.get("start_box") or given.get("start_point") or given.get("point"))


def _point(text: str | None) -> Point | None:
    """Two numbers are a point. Four are a box, which stands for its centre."""
    written = _NUMBER.findall(text or "")
    if len(written) not in (2, 4) or max(map(len, written)) > _MAX_DIGITS:
        return None
    numbers = [float(number) for number in written]
    return fmean(numbers[0::2]), fmean(numbers[1::2])
