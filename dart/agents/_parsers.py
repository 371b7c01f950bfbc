"""Parsers for an agent's `parse`. No reply makes them raise, and nothing in a reply is run."""

import re
from typing import Literal

from dart._support.images import Point
from dart._support.tool_calls import STYLES, Call, split_reply
from dart.agents._action_calls import find_calls

_POINT = re.compile(r"\(?([0-9]{1,5})(?:, ?| )([0-9]{1,5})\)?")


def parse_tool_calls(
    reply: str, style: Literal["hermes", "pythonic", "qwen3_xml"] = "hermes"
) -> list[Call]:
    """Return the tool calls in a reply, or none if one of them is malformed.

    A `hermes` call is `<tool_call>{"name": "click", "arguments": {"x": 1}}</tool_call>`, among any
    other text. A `pythonic` reply is nothing but a list, such as `[click(x=1)]`. The arguments
    of a `qwen3_xml` call are all text. A call inside a think block does not count.
    """
    if style not in STYLES:
        raise ValueError(f"style is {style!r}. Use {' or '.join(STYLES)}.")
    _, calls = split_reply(reply, style)
    return calls


def parse_action_calls(reply: str) -> list[Call]:
    """Return the calls after a reply's last `Action:`, as UI-TARS writes them.

    An example is `Action: type(content='hi')`. Every argument is named, and is text in quotes.
    """
    return find_calls(reply) or []


def parse_point(text: str) -> Point | None:
    """Read text that is nothing but a point, such as `12,34` or `(12, 34)`."""
    if point := _POINT.fullmatch(text):
        return int(point[1]), int(point[2])
    return None
