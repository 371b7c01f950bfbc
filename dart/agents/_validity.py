"""Whether a step's reply was of use to its agent, and so is worth imitating."""

import msgspec

from dart._support.reasoning import split_reasoning
from dart.records import Step


def is_valid_step(step: Step, *, uses_gateway: bool) -> bool:
    """An agent of dart's must have read an action from it."""
    return _is_sound_reply(step) if uses_gateway else bool(step.actions)


def _is_sound_reply(step: Step) -> bool:
    """For your own agent: it says or calls something, and each call fits a tool on offer."""
    offered = {tool["function"]["name"] for tool in step.tools}
    for call in step.tool_calls:
        try:
            msgspec.json.decode(call.arguments, type=dict)
        except (msgspec.DecodeError, RecursionError):
            return False
        if call.name not in offered:
            return False
    return bool(step.tool_calls or split_reasoning(step.reply)[1].strip())
