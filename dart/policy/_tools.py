"""Tool calls as text: showing them to a model whose template cannot, and reading its own."""

import json
from collections.abc import Sequence
from typing import Any

from dart._support.seeds import derive_seed
from dart._support.tool_calls import XML_STYLES, split_reply, to_json
from dart.records import Message, ToolCall

Tool = dict[str, Any]
"""As OpenAI's `tools` has it."""

_HOW_TO_CALL = {
    "hermes": '<tool_call>\n{"name": "NAME", "arguments": {"ARGUMENT": VALUE}}\n</tool_call>',
    "pythonic": "[name(argument=value)]",
    **dict.fromkeys(
        XML_STYLES,
        "<tool_call>\n<function=NAME>\n<parameter=ARGUMENT>\nVALUE\n</parameter>\n</function>\n"
        "</tool_call>",
    ),
}


def spell_out(messages: Sequence[Message], tools: Sequence[Tool], style: str) -> list[Message]:
    """Return the same conversation in plain system, user and assistant turns."""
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
            written = with_calls(text, message.tool_calls, style)
            spelled.append(Message("assistant", (written,), reasoning=message.reasoning))
        else:
            spelled.append(message)
    if not tools:
        return spelled
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    how = _HOW_TO_CALL.get(style, _HOW_TO_CALL["hermes"])
    return instructed(spelled, f"Tools:\n{listed}\nTo call one, reply with:\n{how}")


def instructed(messages: Sequence[Message], text: str) -> list[Message]:
    """Return the conversation with `text` at the end of its system prompt."""
    if messages[0].role != "system":
        return [Message("system", (text,)), *messages]
    return [Message("system", (*messages[0].parts, text)), *messages[1:]]


def read_calls(
    text: str, style: str, seed: int, tools: Sequence[Tool] = ()
) -> tuple[str, list[ToolCall]]:
    """Return the text beside the calls, and the calls. A reply with a malformed one stays text."""
    rest, calls = split_reply(text, style, tools)
    return rest, [
        ToolCall(f"call_{derive_seed(seed, number):012x}", call.name, to_json(call.arguments))
        for number, call in enumerate(calls)
    ]


def screen_calls(text: str, calls: list[ToolCall]) -> tuple[str, list[ToolCall]]:
    """Like `read_calls`, for those that a server has read, which may have any arguments."""
    try:
        for call in calls:
            to_json(arguments_of(call)).encode()
    except (ValueError, RecursionError):
        written = (f"{call.name}({call.arguments})" for call in calls)
        return "\n".join(filter(None, [text, *written])), []
    return text, calls


def arguments_of(call: ToolCall) -> dict[str, Any]:
    """Decode a call's arguments. Raises `ValueError` unless they are a JSON object."""
    arguments = json.loads(call.arguments or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("a tool call's arguments are not a JSON object")
    return arguments


def template_fields(message: Message) -> dict[str, object]:
    """A message's tool calls, or the id of the call that it answers, as templates read them."""
    fields: dict[str, object] = {}
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    if message.tool_calls:
        fields["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": arguments_of(call)},
            }
            for call in message.tool_calls
        ]
    return fields


def with_calls(text: str, calls: Sequence[ToolCall], style: str) -> str:
    """A reply's text and then its calls, as the model itself would have written them."""
    if not calls:
        return text
    return "\n".join(filter(None, [text, _write(calls, style)]))


def _write(calls: Sequence[ToolCall], style: str) -> str:
    if style == "pythonic":
        return f"[{', '.join(map(_write_pythonic, calls))}]"
    return "\n".join(map(_write_xml if style in XML_STYLES else _write_hermes, calls))


def _write_xml(call: ToolCall) -> str:
    lines = ["<tool_call>", f"<function={call.name}>"]
    for name, value in arguments_of(call).items():
        text = value if isinstance(value, str) else to_json(value)
        lines += [f"<parameter={name}>", text, "</parameter>"]
    return "\n".join([*lines, "</function>", "</tool_call>"])


def _write_hermes(call: ToolCall) -> str:
    written = to_json({"name": call.name, "arguments": arguments_of(call)})
    return f"<tool_call>\n{written}\n</tool_call>"


def _write_pythonic(call: ToolCall) -> str:
    pairs = (
        f"{key}={to_json(value) if isinstance(value, str) else repr(value)}"
        for key, value in arguments_of(call).items()
    )
    return f"{call.name}({', '.join(pairs)})"
