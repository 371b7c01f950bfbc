"""Reads the tool calls in a model's reply. Nothing in the reply is run."""

import ast
import json
import re
import warnings
from dataclasses import dataclass
from typing import Any

_HERMES = re.compile(r"<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL)
_MALFORMED = (
    ValueError,
    TypeError,
    KeyError,
    SyntaxError,
    RecursionError,
    MemoryError,
    OverflowError,
)

STYLES = ("hermes", "pythonic")
"""The ways of writing a call that dart reads itself."""


@dataclass(frozen=True)
class Call:
    """A call that a model wrote: the function's name, and its arguments by name."""

    name: str
    arguments: dict[str, Any]


def split_reply(reply: str, style: str) -> tuple[str, list[Call]]:
    """Return the text beside the calls, and the calls. A reply with a malformed call stays text."""
    try:
        rest, calls = _read_pythonic(reply) if style == "pythonic" else _read_hermes(reply)
        for call in calls:
            # It raises for what cannot be stored: NaN, a set, or half of a surrogate pair.
            (call.name + to_json(call.arguments)).encode()
    except _MALFORMED:
        return reply, []
    return (rest, calls) if calls else (reply, [])


def to_json(value: object) -> str:
    """Write `value` as strict JSON, with its text unescaped."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False)


def _read_hermes(reply: str) -> tuple[str, list[Call]]:
    calls = []
    for block in _HERMES.findall(reply):
        written = json.loads(block)
        if not (isinstance(written["name"], str) and isinstance(written["arguments"], dict)):
            raise TypeError
        calls.append(Call(written["name"], written["arguments"]))
    return _HERMES.sub("", reply).strip(), calls


def _read_pythonic(reply: str) -> tuple[str, list[Call]]:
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
    return "", calls
