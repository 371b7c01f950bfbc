"""Finds out what a server's chat template does, from the token ids of trial prompts."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from dart._support.templates import SystemRole
from dart.policy._server_client import Refused
from dart.records import Message

Render = Callable[[Sequence[Message], Mapping[str, Any]], Awaitable[list[int]]]
"""From messages and the template's arguments to the prompt's token ids."""

_SYSTEM = Message("system", ("Be brief.",))
_USER = Message("user", ("Hi",))
_ASSISTANT = Message("assistant", ("Hello.",), reasoning="A greeting.")


async def find_system_role(
    render: Render, arguments: Mapping[str, Any], plain: list[int], *, try_later: bool
) -> SystemRole:
    """Templates refuse a system message, or drop it unsaid. `plain` is the prompt without one."""
    first = await _unless_refused(render([_SYSTEM, _USER], arguments))
    if first is None:
        return "nowhere"
    if first == plain:  # which says nothing if the server gives no ids, or always the same
        other = await render([Message("user", ("Hi there",))], arguments)
        return "anywhere" if other == plain else "nowhere"
    if not try_later:
        return "anywhere"
    turns = [_SYSTEM, _USER, _ASSISTANT, _USER]
    later = await _unless_refused(render([*turns, _SYSTEM], arguments))
    return "first" if later is None or later == await render(turns, arguments) else "anywhere"


async def find_unused_arguments(render: Render, arguments: Mapping[str, Any]) -> list[str]:
    """Return the arguments that leave a trial conversation's prompt as it is."""
    if not arguments:
        return []
    turns = [_USER, _ASSISTANT, _USER]
    prompt = await render(turns, arguments)
    unused = []
    for name, value in arguments.items():
        # The value may be the template's own default, so it is compared with another.
        other = not value if isinstance(value, bool) else f"not {value}"
        if prompt and await _unless_refused(render(turns, {**arguments, name: other})) == prompt:
            unused.append(name)
    return unused


async def _unless_refused(rendering: Awaitable[list[int]]) -> list[int] | None:
    try:
        return await rendering
    except Refused as refusal:
        if refusal.retryable:
            raise
        return None
