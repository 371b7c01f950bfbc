"""The agent's settings as they enter the fingerprints of evaluations and of the pool."""

from typing import Any

import msgspec

from dart.config._fields import FIELDS, default_of
from dart.config._schema import AgentConfig

# Stored runs were hashed with exactly these, in this order.
_ALWAYS_HASHED = (
    "kind",
    "command",
    "reward",
    "timeout",
    "spent_reward",
    "max_images",
    "drop_images",
    "max_texts",
    "language",
    "offer_call_user",
    "page_text",
    "click_by",
)


def agent_conditions(agent: AgentConfig) -> dict[str, Any]:
    """Return the settings to hash. A newer one counts only when set, so that older runs resume."""
    conditions = {name: getattr(agent, name) for name in _ALWAYS_HASHED}
    for name, field in FIELDS["agent"].items():
        value = getattr(agent, name)
        if name not in (*_ALWAYS_HASHED, "reward_process") and value != default_of(field):
            conditions[name] = msgspec.to_builtins(value, order="sorted", enc_hook=_class_name)
    return conditions


def _class_name(value: object) -> str:
    """Stands for an object that a program put among the options."""
    return type(value).__name__
