"""Finds Qwen's XML tool calls in a reply. Every value stays text, and nothing is escaped."""

import re

from dart._support.tool_calls import Call
from dart.agents.computer_use._tool import TOOL
from dart.agents.computer_use._values import Invalid

_OPENING = re.compile(r"<tool_call>|(?=<function=)")
_FUNCTION = re.compile(rf"\s*<(?:function=|parameter=(?={TOOL}>))([^<>\n]*)>")
_STRAY = re.compile(rf"\s*<parameter={TOOL}>(?:\s*</parameter>)?")
_PARAMETER = re.compile(r"\s*<parameter=([^<>\n]*)>")
_CLOSING = re.compile(r"(?:\s*</parameter>)?\s*</(?:function|tool_call)>")
_NEXT_TAG = "(?:<parameter=|</function>|</tool_call>)"
_END_OF_VALUE = re.compile(rf"</parameter>|(?={_NEXT_TAG})")
_END_OF_TEXT = re.compile(rf"</parameter>(?=\s*{_NEXT_TAG})")
_END_OF_LINES = re.compile(rf"(?:(?<=\n)</parameter>|</parameter>(?=\n))(?=\s*{_NEXT_TAG})")
_FREE_TEXT = ("text", "answer")
_NOT_A_CALL = (
    "A <tool_call> must hold one <function=NAME>, and that only <parameter=NAME> elements, "
    "each with its closing tag."
)


def find_xml_calls(reply: str) -> list[Call]:
    """Return the calls in order, or raise `Invalid`, as for one that is cut off."""
    calls = []
    position = 0
    while opening := _OPENING.search(reply, position):
        function = _FUNCTION.match(reply, opening.end())
        if function is None:
            raise Invalid(_NOT_A_CALL)
        arguments, position = _read_arguments(reply, function.end())
        calls.append(Call(function[1].strip(" \"'"), arguments))
    return calls


def _read_arguments(reply: str, position: int) -> tuple[dict[str, str], int]:
    """Return a call's arguments, and the position after the call."""
    arguments = {}
    while not (closing := _CLOSING.match(reply, position)):
        if stray := _STRAY.match(reply, position):
            position = stray.end()
            continue
        parameter = _PARAMETER.match(reply, position)
        if parameter is None:
            raise Invalid(_NOT_A_CALL)
        name = parameter[1].strip(" \"'")
        end = _end_of(name, reply, parameter.end())
        if end is None:
            raise Invalid(_NOT_A_CALL)
        # A value stands on lines of its own. Any further newline is part of it.
        value = reply[parameter.end() : end.start()]
        arguments[name] = value.removeprefix("\n").removesuffix("\n")
        position = end.end()
    return arguments, closing.end()


def _end_of(name: str, reply: str, start: int) -> re.Match[str] | None:
    """Free text may hold tags itself, so one ends it only by where it stands and what follows."""
    if name not in _FREE_TEXT:
        return _END_OF_VALUE.search(reply, start)
    on_its_line = _END_OF_LINES.search(reply, start) if reply.startswith("\n", start) else None
    return on_its_line or _END_OF_TEXT.search(reply, start)
