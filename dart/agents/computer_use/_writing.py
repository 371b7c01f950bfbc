"""From an action, in the model's own units, to a reply that does it."""

import json
from typing import Any

from dart.agents.computer_use._tool import TOOL
from dart.records import Action

_TOOL_CLICKS = {"click": "left_click", "left_double": "double_click", "right_single": "right_click"}
_PYTHON_CLICKS = {"click": "click", "left_double": "doubleClick", "right_single": "rightClick"}


def json_reply(action: Action) -> str | None:
    arguments = _tool_arguments(action)
    if arguments is None:
        return None
    call = json.dumps({"name": TOOL, "arguments": arguments}, ensure_ascii=False)
    return f"Action: {arguments['action'].replace('_', ' ')}\n<tool_call>\n{call}\n</tool_call>"


def xml_reply(action: Action) -> str | None:
    arguments = _tool_arguments(action)
    if arguments is None:
        return None
    lines = ["<tool_call>", f"<function={TOOL}>"]
    for name, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value)
        lines += [f"<parameter={name}>", text, "</parameter>"]
    return "\n".join([*lines, "</function>", "</tool_call>"])


def python_reply(action: Action) -> str | None:
    match action.kind:
        case kind if kind in _PYTHON_CLICKS:
            call = f"pyautogui.{_PYTHON_CLICKS[kind]}({action.x:.0f}, {action.y:.0f})"
        case "drag":
            call = f"pyautogui.moveTo({action.x:.0f}, {action.y:.0f})\n"
            call += f"pyautogui.dragTo({action.to_x:.0f}, {action.to_y:.0f})"
        case "type":
            call = f"pyautogui.write({action.text!r})"
        case "hotkey":
            call = f"pyautogui.hotkey({', '.join(map(repr, action.keys))})"
        case "scroll":
            call = f"pyautogui.scroll({_scroll_amount(action)})"
        case "finished":
            call = "computer.terminate(status='success')"
        case _:
            return None
    return f"<tool_call>\n{call}\n</tool_call>"


def _tool_arguments(action: Action) -> dict[str, Any] | None:
    match action.kind:
        case kind if kind in _TOOL_CLICKS:
            return {"action": _TOOL_CLICKS[kind], "coordinate": _whole(action.x, action.y)}
        case "drag":
            start = {"start_coordinate": _whole(action.x, action.y)}
            end = {"coordinate": _whole(action.to_x, action.to_y)}
            return {"action": "left_click_drag", **start, **end}
        case "type":
            return {"action": "type", "text": action.text}
        case "hotkey":
            return {"action": "key", "keys": list(action.keys)}
        case "scroll":
            return {"action": "scroll", "pixels": _scroll_amount(action)}
        case "finished":
            return {"action": "terminate", "status": "success"}
    return None


def _whole(x: float | None, y: float | None) -> list[int]:
    return [round(x or 0), round(y or 0)]


def _scroll_amount(action: Action) -> int:
    amount = round(action.notches or 0)
    return amount if action.direction == "up" else -amount
