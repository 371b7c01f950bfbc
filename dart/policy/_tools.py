"""Tool calls as text: showing them to a model whose template cannot, and reading its own."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any

from dart._support.seeds import derive_seed
from dart.records import Message, ToolCall

Tool = dict[str, Any]
"""As OpenAI's `tools` has it."""
Parsed = list[tuple[str, dict[str, Any]]]

_HERMES = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_HOW_TO_CALL = {
    "hermes": '<tool_call>\n{"name": "NAME", "arguments": {"ARGUMENT": VALUE}}\n</tool_call>',
    "pythonic": "[name(argument=value)]",
}


def spell_out(messages: Sequence[Message], tools: Sequence[Tool], style: str) -> list[Message]:
    """The same conversation in plain system, user and assistant turns."""
    spelled: list[Message] = []
    for before, message in zip([None, *messages], messages, strict=False):
        text = "\n".join(part for part in message.parts if isinstance(part, str))
        if message.role == "tool":
            result = f"<tool_response>\n{text}\n</tool_response>"
            images = [part for part in message.parts if not isinstance(part, str)]
            shown = f"Result: {text}" if style == "pythonic" else result
            earlier = spelled.pop().parts if before and before.role == "tool" else ()
            spelled.append(Message("user", (*earlier, shown, *images)))
        elif message.tool_calls:
            calls = _write(message.tool_calls, style)
            spelled.append(Message("assistant", (f"{text}\n{calls}" if text else calls,)))
        else:
            spelled.append(message)
    if not tools:
        return spelled
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    how = _HOW_TO_CALL.get(style, _HOW_TO_CALL["hermes"])
    return instructed(spelled, f"Tools:\n{listed}\nTo call one, reply with:\n{how}")


def instructed(messages: Sequence[Message], text: str) -> list[Message]:
    """With `text` at the end of the system prompt."""
    if messages[0].role != "system":
        return [Message("system", (text,)), *messages]
    return [Message("system", (*messages[0].parts, text)), *messages[1:]]


def read_calls(text: str, style: str, seed: int) -> tuple[str, list[ToolCall]]:
    """The text beside the calls, and the calls. A reply with a malformed one stays text."""
    try:
        rest, found = _read_pythonic(text) if style == "pythonic" else _read_hermes(text)
        calls = [
            ToolCall(f"call_{derive_seed(seed, number):012x}", name, _to_json(arguments))
            for number, (name, arguments) in enumerate(found)
        ]
        "".join(call.name + call.arguments for call in calls).encode()  # no lone surrogate
    except (
        ValueError,
        TypeError,
        KeyError,
        SyntaxError,
        RecursionError,
        MemoryError,
        OverflowError,
    ):
        return text, []
    return (rest, calls) if calls else (text, [])


def screen_calls(text: str, calls: list[ToolCall]) -> tuple[str, list[ToolCall]]:
    """Like `read_calls`, for those that a server has read, which may have any arguments."""
    try:
        for call in calls:
            _to_json(arguments_of(call)).encode()
    except (ValueError, RecursionError):
        written = (f"{call.name}({call.arguments})" for call in calls)
        return "\n".join(filter(None, [text, *written])), []
    return text, calls


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Raises `ValueError` unless they are a JSON object."""
    if not isinstance(arguments := json.loads(call.arguments or "{}"), dict):
        raise ValueError("a tool call's arguments are not a JSON object")
    return arguments


def _read_hermes(text: str) -> tuple[str, Parsed]:
    objects = [json.loads(block) for block in _HERMES.findall(text)]
    found = [(one["name"], one["arguments"]) for one in objects]
    if not all(isinstance(name, str) and isinstance(given, dict) for name, given in found):
        raise TypeError
    return _HERMES.sub("", text).strip(), found


def _read_pythonic(text: str) -> tuple[str, Parsed]:
    """Nothing is run: the arguments have to be literals."""
    with warnings.catch_warnings(action="ignore"):
        listed = ast.parse(text.strip(), mode="eval").body
    if not isinstance(listed, ast.List):
        raise TypeError
    found = []
    for call in listed.elts:
        if not isinstance(call, ast.Call) or call.args or not all(k.arg for k in call.keywords):
            raise TypeError
        if not re.fullmatch(r"[\w-]+", name := ast.unparse(call.func)):
            raise TypeError
        found.append((name, {str(key.arg): ast.literal_eval(key.value) for key in call.keywords}))
    return "", found


def _write(calls: Sequence[ToolCall], style: str) -> str:
    if style != "pythonic":
        objects = ({"name": call.name, "arguments": arguments_of(call)} for call in calls)
        return "\n".join(f"<tool_call>\n{_to_json(one)}\n</tool_call>" for one in objects)

    def write(call: ToolCall) -> str:
        pairs = (
            f"{key}={_to_json(value) if isinstance(value, str) else repr(value)}"
            for key, value in arguments_of(call).items()
        )
        return f"{call.name}({', '.join(pairs)})"

    return f"[{', '.join(map(write, calls))}]"


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False)
