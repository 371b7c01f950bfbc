"""From a call of Qwen's `computer_use` tool to actions, in the model's own units."""

from typing import Any

from msgspec.structs import replace

from dart._support.images import Point
from dart._support.tool_calls import Call
from dart.agents._keys import parse_keys
from dart.agents.computer_use import _values as values
from dart.agents.computer_use._values import Invalid, quoted
from dart.records import Action

TOOL = "computer_use"

_AT_A_POINT = {
    "left_click": "click",
    "right_click": "right_single",
    "middle_click": "middle_single",
    "double_click": "left_double",
    "triple_click": "left_triple",
    "left_mouse_down": "mousedown",
    "left_mouse_up": "mouseup",
}
_ON_KEYS = {"key": "hotkey", "key_down": "keydown", "key_up": "keyup"}
_ACTIONS = (
    *_AT_A_POINT,
    *_ON_KEYS,
    *["mouse_move", "left_click_drag", "type", "scroll", "hscroll", "wait", "screenshot"],
    *["terminate", "answer", "call_user"],
)
_ALIASES = {
    "click": "left_click",
    "hotkey": "key",
    "drag": "left_click_drag",
    "interact": "call_user",
    "ask_user": "call_user",
    "stop": "terminate",
    "done": "terminate",
}
"""The names that models fine-tuned from Qwen use."""
_MODIFIERS = {"ctrl", "shift", "alt", "cmd", "win", "meta", "super"}


def to_actions(call: Call) -> list[Action]:
    """Return what a call does, or raise `Invalid`."""
    arguments = call.arguments
    name = _action_of(call)
    point = _point(arguments, "coordinate")
    if name in _AT_A_POINT:
        x, y = point or (None, None)
        return [Action(_AT_A_POINT[name], x, y, keys=_modifiers(arguments))]
    if name in _ON_KEYS:
        keys = arguments.get("keys") or arguments.get("key") or arguments.get("text") or []
        return [Action(_ON_KEYS[name], keys=values.to_keys(keys, "keys"))]
    match name:
        case "mouse_move":
            return [Action("hover", *values.to_point(point, "coordinate"))]
        case "left_click_drag":
            return [_drag(arguments, point)]
        case "type":
            return [Action("type", text=values.to_text(arguments.get("text"), "text"))]
        case "scroll" | "hscroll":
            amount = values.to_number(arguments.get("pixels"), "pixels")
            action = values.scroll(amount, point, is_horizontal=name == "hscroll")
            return [replace(action, keys=_modifiers(arguments))]
        case "wait":
            return [values.wait(arguments.get("time"), "time")]
        case "screenshot":  # every step brings one
            return [Action("wait", seconds=0)]
        case "terminate":
            return values.terminate(arguments.get("status"), arguments.get("answer"))
        case "answer":
            return values.terminate(None, values.to_text(arguments.get("text"), "text"))
        case "call_user":
            return values.terminate("failure", arguments.get("text"))
    raise Invalid(f"{TOOL} has no action {quoted(name)}.")


def _action_of(call: Call) -> str:
    if call.name == TOOL:
        name = values.to_text(call.arguments.get("action"), "action").strip().lower()
    elif call.name in _ACTIONS:  # models slip, and use the action as the function's name
        name = call.name
    else:
        raise Invalid(f"There is no tool {quoted(call.name)}. The only tool is {TOOL}.")
    return _ALIASES.get(name, name)


def _point(arguments: dict[str, Any], name: str) -> Point | None:
    value = arguments.get(name)
    return None if value in (None, "", [], "[]") else values.to_point(value, name)


def _drag(arguments: dict[str, Any], point: Point | None) -> Action:
    """A single coordinate is the end, and the drag then starts at the cursor."""
    start = _point(arguments, "start_coordinate")
    end = _point(arguments, "end_coordinate") or _point(arguments, "coordinate2")
    if end:
        start = start or point
    x, y = start or (None, None)
    return Action("drag", x, y, *values.to_point(end or point, "coordinate"))


def _modifiers(arguments: dict[str, Any]) -> tuple[str, ...]:
    """On a click or a scroll, `text` names keys to hold. Any other text only describes it."""
    if arguments.get("keys"):
        return values.to_keys(arguments["keys"], "keys")
    text = arguments.get("text")
    keys = parse_keys(text) if isinstance(text, str) else ()
    return keys if _MODIFIERS.issuperset(keys) else ()
