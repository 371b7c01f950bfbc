"""Reads the tool calls in a model's reply. Nothing in the reply is run."""

import ast
import json
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dart._support.reasoning import split_reasoning

_BLOCK = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_FUNCTION = re.compile(r"\s*<function=([^<>\s]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([^<>\s]+)>(.*)", re.DOTALL)
_MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    SyntaxError,
    RecursionError,
    MemoryError,
    OverflowError,
)

XML_STYLES = ("qwen3_xml", "qwen3_coder")
"""vLLM's two names for the calls of Qwen3.5."""
STYLES = ("hermes", "pythonic", *XML_STYLES)
"""The ways of writing a call that dart reads itself."""


@dataclass(frozen=True)
class Call:
    """A call that a model wrote: the function's name, and its arguments by name."""

    name: str
    arguments: dict[str, Any]


def split_reply(
    reply: str, style: str, tools: Sequence[Mapping[str, Any]] = ()
) -> tuple[str, list[Call]]:
    """Return the text beside the calls, and the calls. A reply with a malformed call stays text.

    So does a call inside the reasoning. In XML every value is text, so `tools` give their types.
    """
    answer = split_reasoning(reply)[1]
    try:
        if style == "pythonic":
            calls = _read_pythonic(answer)
        else:
            calls = [_read_block(block, tools) for block in _BLOCK.findall(answer)]
        for call in calls:
            # It raises for what cannot be stored: NaN, a set, or half of a surrogate pair.
            (call.name + to_json(call.arguments)).encode()
    except _MALFORMED:
        return reply, []
    if not calls:
        return reply, []
    beside = "" if style == "pythonic" else _BLOCK.sub("", answer)
    return (reply.removesuffix(answer) + beside).strip(), calls


def to_json(value: object) -> str:
    """Write `value` as strict JSON, with its text unescaped."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _read_block(block: str, tools: Sequence[Mapping[str, Any]]) -> Call:
    """JSON and XML cannot be mistaken for each other, so neither needs the right setting."""
    if block.lstrip().startswith("<function="):
        return _read_xml(block, tools)
    written = json.loads(block)
    if not (isinstance(written["name"], str) and isinstance(written["arguments"], dict)):
        raise TypeError
    return Call(written["name"], written["arguments"])


def _read_xml(block: str, tools: Sequence[Mapping[str, Any]]) -> Call:
    function = _FUNCTION.fullmatch(block)
    if function is None:
        raise ValueError
    name, body = function.groups()
    *elements, after = body.split("</parameter>")
    if after.strip():
        raise ValueError
    arguments = {}
    for element in elements:
        parameter = _PARAMETER.fullmatch(element)
        if parameter is None:
            raise ValueError
        text = parameter[2].removeprefix("\n").removesuffix("\n")
        arguments[parameter[1]] = _typed(text, _types_of(tools, name, parameter[1]))
    return Call(name, arguments)


def _types_of(tools: Sequence[Mapping[str, Any]], function: str, parameter: str) -> list[object]:
    """The JSON types that a parameter's schema allows. One that nothing describes is text."""
    for tool in tools:
        if tool["function"]["name"] == function:
            try:
                schema = tool["function"]["parameters"]["properties"][parameter]
                choices = schema.get("anyOf") or schema.get("oneOf") or [schema]
                types = [choice.get("type") for choice in choices]
            except (KeyError, TypeError, AttributeError):
                break
            return [one for kind in types for one in (kind if isinstance(kind, list) else [kind])]
    return ["string"]


def _typed(text: str, types: list[object]) -> object:
    """A value that does not fit its type stays text, so that the agent can tell the model."""
    if "null" in types and text in ("null", "None"):
        return None
    if "string" in types:
        return text
    for read in (json.loads, _read_literal):  # the chat template writes True as Python does
        try:
            return read(text)
        except _MALFORMED:
            continue
    return text


def _read_literal(text: str) -> object:
    with warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip())


def _read_pythonic(reply: str) -> list[Call]:
    """The whole reply is a list of calls, whose arguments are named literals."""
    with warnings.catch_warnings(action="ignore"):
        listed = ast.parse(reply.strip(), mode="eval").body
    if not isinstance(listed, ast.List):
        raise TypeError
    calls = []
    for node in listed.elts:
        if not isinstance(node, ast.Call) or node.args or not all(k.arg for k in node.keywords):
            raise TypeError
        name = ast.unparse(node.func)
        if not re.fullmatch(r"[\w-]+", name):
            raise TypeError
        arguments = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in node.keywords}
        calls.append(Call(name, arguments))
    return calls
