"""What each task asks for, in a line that a list can show."""

from collections.abc import Mapping
from typing import Any

import msgspec

from dart.store import BRIEF

_FIELDS = ("instruction", "question", "prompt", "problem", "query", "task", "input", "messages")


def instruction_in(row: Mapping[str, Any], *, or_whole: bool) -> str:
    """The field of a task's row that asks for something. With `or_whole`, else the row itself."""
    text = next(filter(None, (_text_of(row.get(name)) for name in _FIELDS)), "")
    if or_whole and not text:
        rest = {name: value for name, value in row.items() if name != "id"}
        text = msgspec.json.encode(rest).decode() if rest else ""
    return text[:BRIEF]


def _text_of(value: object) -> str:
    """Of a conversation or a list of parts, the last text that is not a reply."""
    if isinstance(value, list):
        return next(filter(None, map(_text_of, reversed(value))), "")
    if isinstance(value, dict) and value.get("role", "user") == "user":
        return _text_of(value.get("content") or value.get("text"))
    return value.strip() if isinstance(value, str) else ""
