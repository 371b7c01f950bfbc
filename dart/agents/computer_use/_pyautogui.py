"""From a pyautogui call to actions, in the model's own units."""

from typing import Any

from dart._support.images import Point
from dart.agents.computer_use import _values as values
from dart.agents.computer_use._python_calls import BASH, PythonCall
from dart.agents.computer_use._values import MAX_ACTIONS, Invalid, quoted
from dart.records import Action

_PARAMETERS = {
    "pyautogui.click": "x y clicks interval button duration",
    "pyautogui.leftClick": "x y interval duration",
    "pyautogui.rightClick": "x y interval duration",
    "pyautogui.middleClick": "x y interval duration",
    "pyautogui.doubleClick": "x y interval button duration",
    "pyautogui.tripleClick": "x y interval button duration",
    "pyautogui.moveTo": "x y duration",
    "pyautogui.dragTo": "x y duration tween button",
    "pyautogui.mouseDown": "x y button duration",
    "pyautogui.mouseUp": "x y button duration",
    "pyautogui.scroll": "clicks x y",
    "pyautogui.vscroll": "clicks x y",
    "pyautogui.hscroll": "clicks x y",
    "pyautogui.write": "message interval",
    "pyautogui.typewrite": "message interval",
    "pyautogui.press": "keys presses interval",
    "pyautogui.hotkey": "keys interval",
    "pyautogui.keyDown": "key",
    "pyautogui.keyUp": "key",
    "pyautogui.sleep": "seconds",
    "time.sleep": "seconds",
    "computer.wait": "seconds",
    "computer.triple_click": "x y",
    "computer.terminate": "status answer",
    "computer.ask_user": "question",
    BASH: "command",
}
"""Each function's parameters, in order. `interval`, `duration` and `tween` are only accepted."""
_SYNONYMS = {"text": ("message", "question"), "time": ("seconds",), "duration": ("seconds",)}
_CLICKS = {
    "click": ("left", 1),
    "leftClick": ("left", 1),
    "rightClick": ("right", 1),
    "middleClick": ("middle", 1),
    "doubleClick": ("left", 2),
    "tripleClick": ("left", 3),
    "triple_click": ("left", 3),
}
_BUTTONS = {
    "left": "left",
    "primary": "left",
    "middle": "middle",
    "right": "right",
    "secondary": "right",
}
_SINGLE_CLICKS = {"left": "click", "middle": "middle_single", "right": "right_single"}
_LEFT_CLICKS = {2: "left_double", 3: "left_triple"}


def to_actions(call: PythonCall) -> list[Action]:
    """Return what a call does, or raise `Invalid`."""
    arguments = _bind(call)
    name = call.name.rpartition(".")[2]
    point = _point(arguments)
    x, y = point or (None, None)
    if name in _CLICKS:
        button, count = _CLICKS[name]
        button = _button(arguments, button)
        count = _count(arguments.get("clicks", count), "clicks")
        if button == "left" and count in _LEFT_CLICKS:
            return [Action(_LEFT_CLICKS[count], x, y)]
        return [Action(_SINGLE_CLICKS[button], x, y)] * count
    match name:
        case "moveTo":
            return [Action("hover", *values.to_point(point, "x, y"))]
        case "dragTo":
            return _drag(values.to_point(point, "x, y"), _button(arguments))
        case "mouseDown" | "mouseUp":
            button = _button(arguments)
            return [Action(name.lower(), x, y, button=None if button == "left" else button)]
        case "scroll" | "vscroll" | "hscroll":
            amount = values.to_number(arguments.get("clicks"), "clicks")
            return [values.scroll(amount, point, is_horizontal=name == "hscroll")]
        case "write" | "typewrite" if isinstance(arguments.get("message"), list):
            return _presses(arguments["message"])
        case "write" | "typewrite":
            return [Action("type", text=values.to_text(arguments.get("message"), "message"))]
        case "press":
            return _presses(arguments.get("keys")) * _count(arguments.get("presses", 1), "presses")
        case "hotkey":
            return [Action("hotkey", keys=values.to_keys(arguments["keys"], "keys"))]
        case "keyDown" | "keyUp":
            return [Action(name.lower(), keys=values.to_keys(arguments.get("key"), "key"))]
        case "wait" | "sleep":
            return [values.wait(arguments.get("seconds"), "seconds")]
        case "terminate":
            return values.terminate(arguments.get("status"), arguments.get("answer"))
        case "ask_user":
            return values.terminate("failure", arguments.get("question"))
    return [Action("shell", text=values.to_text(arguments["command"], "command"))]


def _bind(call: PythonCall) -> dict[str, Any]:
    """Give every argument its name."""
    if call.name not in _PARAMETERS:
        raise Invalid(f"There is no function {quoted(call.name)}.")
    parameters = _PARAMETERS[call.name].split()
    positional = [call.positional] if call.name == "pyautogui.hotkey" else call.positional
    if len(positional) > len(parameters):
        raise Invalid(f"{call.name} takes at most {len(parameters)} arguments.")
    arguments = dict(zip(parameters, positional, strict=False))
    for written, value in call.named.items():
        known = [name for name in (written, *_SYNONYMS.get(written, ())) if name in parameters]
        if not known:
            raise Invalid(f"{call.name} has no argument {quoted(written)}.")
        arguments[known[0]] = value
    return arguments


def _point(arguments: dict[str, Any]) -> Point | None:
    x = arguments.get("x")
    y = arguments.get("y")
    if x is None and y is None:
        return None
    return values.to_point(x if isinstance(x, list | tuple) else [x, y], "x, y")


def _button(arguments: dict[str, Any], default: str = "left") -> str:
    written = values.to_text(arguments.get("button", default), "button").lower()
    if written not in _BUTTONS:
        raise Invalid("The argument button must be left, middle or right.")
    return _BUTTONS[written]


def _count(value: object, name: str) -> int:
    count = int(values.to_number(value, name))
    if not 1 <= count <= MAX_ACTIONS:
        raise Invalid(f"The argument {name} must be from 1 to {MAX_ACTIONS}.")
    return count


def _drag(end: Point, button: str) -> list[Action]:
    if button == "left":
        return [Action("drag", None, None, *end)]
    return [Action("mousedown", button=button), Action("mouseup", *end, button=button)]


def _presses(keys: object) -> list[Action]:
    """A list of keys is pressed one after the other, and is no chord."""
    listed = keys if isinstance(keys, list | tuple) else [keys]
    return [Action("press", keys=values.to_keys(key, "keys")) for key in listed]
