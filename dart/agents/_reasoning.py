"""The part of a reply that may hold actions."""

from collections.abc import Callable, Sequence

from dart._support.reasoning import CLOSING, OPENING, split_reasoning
from dart.records import Action


def without_reasoning(reply: str, read: Callable[[str], Sequence[Action]]) -> str:
    """Return what follows the reply's reasoning. `read` gives the actions in a piece of text.

    Reasoning needs no opening tag, so a closing tag that is only being typed can look like its end.
    """
    _, rest = split_reasoning(reply)
    if rest == reply or reply.lstrip().startswith(OPENING):
        return rest
    typed_tags = sum((action.text or "").count(CLOSING) for action in read(reply))
    return reply if typed_tags == reply.count(CLOSING) else rest
