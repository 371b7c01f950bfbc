"""Finds pyautogui calls and `<bash>` blocks in a reply. It only parses, and runs nothing."""

import ast
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from dart.agents.computer_use._values import MALFORMED, Invalid

BASH = "<bash>"
"""The name of the call that stands for a block. No function can have it."""

_OPENING = re.compile(r"<(tool_call|bash)>")
_MARKDOWN = re.compile(r"^```(?:python|code)\n(.*?)\n```", re.DOTALL | re.MULTILINE)
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_MAX_TAGS_IN_TEXT = 16
_NOT_CALLS = "A <tool_call> must hold only calls, one on each line, with literal arguments."


@dataclass(frozen=True)
class PythonCall:
    """A call that a model wrote, with its function's dotted name and its literal arguments."""

    name: str
    positional: list[Any]
    named: dict[str, Any]


def find_python_calls(reply: str) -> list[PythonCall]:
    """Return the calls of all blocks in order, or raise `Invalid`."""
    if not _OPENING.search(reply):  # OpenCUA and Kimi end on a block of Markdown instead
        blocks = _MARKDOWN.findall(reply)
        return _calls_in(_parse(blocks[-1])) if blocks else []
    calls = []
    rest = reply
    while opening := _OPENING.search(rest):
        rest = rest[opening.end() :]
        if opening[1] == "bash":
            command, closing, rest = rest.partition("</bash>")
            if not closing:
                raise Invalid("A <bash> block is not closed.")
            calls.append(PythonCall(BASH, [command.strip()], {}))
        else:
            statements, rest = _read_block(rest)
            calls += _calls_in(statements)
    return calls


def _read_block(text: str) -> tuple[list[ast.stmt], str]:
    """Return a block's statements and what follows it. A closing tag in a string is text."""
    for closing in islice(re.finditer("</tool_call>", text), _MAX_TAGS_IN_TEXT):
        with suppress(Invalid):
            return _parse(text[: closing.start()]), text[closing.end() :]
    raise Invalid(_NOT_CALLS)


def _parse(code: str) -> list[ast.stmt]:
    if fenced := _FENCED.fullmatch(code):
        code = fenced[1]
    with warnings.catch_warnings(action="ignore"):  # such as for the backslash in C:\\dir
        with suppress(*MALFORMED):
            return ast.parse(code.strip()).body
        # The lines may all be indented. Taking that away would change text that spans lines.
        with suppress(*MALFORMED):
            match ast.parse(f"if True:\n{code}").body:
                case [ast.If(body=statements, orelse=[])]:
                    return statements
    raise Invalid(_NOT_CALLS)


def _calls_in(statements: list[ast.stmt]) -> list[PythonCall]:
    calls = []
    for statement in statements:
        match statement:
            case ast.Import(names) if all(one.name in ("pyautogui", "time") for one in names):
                continue
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(module), function)) as call):
                calls.append(_with_arguments(f"{module}.{function}", call))
            case ast.Expr(ast.Call(ast.Name(function)) as call):
                calls.append(_with_arguments(function, call))
            case _:
                raise Invalid(_NOT_CALLS)
    return calls


def _with_arguments(name: str, call: ast.Call) -> PythonCall:
    try:
        positional = [ast.literal_eval(argument) for argument in call.args]
        named = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except MALFORMED:
        raise Invalid(_NOT_CALLS) from None
    return PythonCall(name, positional, named)
