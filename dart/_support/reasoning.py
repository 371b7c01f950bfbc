"""Tells a model's reasoning from the rest of its reply."""

import re

OPENING = "<think>"
CLOSING = "</think>"
_PYTHONIC = re.compile(r"\s*\[\s*[\w-]+\(")


def split_reasoning(reply: str) -> tuple[str, str]:
    """Return the reasoning at the start of a reply, and the rest, which alone may hold actions.

    The opening tag may be missing, since a chat template may have written it. Reasoning that is
    never closed takes the whole reply.
    """
    before, closing, after = reply.partition(CLOSING)
    is_opened = reply.lstrip().startswith(OPENING)
    if not is_opened and (not closing or _is_inside_a_call(before, after)):
        return "", reply
    return before.strip().removeprefix(OPENING).strip(), after.lstrip("\n")


def with_reasoning(reply: str, reasoning: str) -> str:
    """Return the reply with its reasoning inline, wherever the server put that."""
    if not reasoning or split_reasoning(reply)[0]:
        return reply
    return f"{OPENING}\n{reasoning.strip()}\n{CLOSING}\n\n{reply.lstrip()}"


def _is_inside_a_call(before: str, after: str) -> bool:
    """Tell whether the tag between these two is part of a call's text, such as what it types."""
    if _PYTHONIC.match(before):
        return after.rstrip().endswith("]")
    if "<tool_call>" not in before.rpartition("</tool_call>")[2]:
        return False
    rest_of_call, next_call, _ = after.partition("<tool_call>")
    # The last call may lack its closing tag, as when that is a stop sequence.
    return "</tool_call>" in rest_of_call or (not next_call and after.rstrip().endswith("}"))
