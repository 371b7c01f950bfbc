"""Finds Qwen's JSON tool calls in a reply."""

import json
import re

from dart._support.tool_calls import Call
from dart.agents.computer_use._values import MALFORMED, Invalid

# Numbers stay as they were written, since 1.50 may be text to type.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_THINKING = re.compile(r"\s*<thinking>.*?(?:</thinking>|\Z)", re.DOTALL)
"""GUI-Owl's reasoning."""
_OPENING = re.compile(r'<tool_call>\s*(?:```(?:json)?\s*)?|^[ \t]*(?=\{\s*"name")', re.MULTILINE)
_NOT_A_CALL = 'A <tool_call> must hold one JSON object with "name" and "arguments".'


def find_json_calls(reply: str) -> list[Call]:
    """Return the calls in order, or raise `Invalid`.

    A call ends where its JSON does, so its text may hold any tag.
    """
    thinking = _THINKING.match(reply)
    position = thinking.end() if thinking else 0
    calls = []
    while opening := _OPENING.search(reply, position):
        try:
            written, position = _DECODER.raw_decode(reply, opening.end())
            calls.append(_to_call(written))
        except MALFORMED:
            raise Invalid(_NOT_A_CALL) from None
    return calls


def _to_call(written: object) -> Call:
    if not isinstance(written, dict):
        raise Invalid(_NOT_A_CALL)
    name = written.get("name")
    arguments = written.get("arguments", {})
    if isinstance(arguments, str):  # as in OpenAI's API
        arguments = _DECODER.decode(arguments)
    if not (isinstance(name, str) and isinstance(arguments, dict)):
        raise Invalid(_NOT_A_CALL)
    return Call(name, arguments)
