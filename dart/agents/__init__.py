"""From an observation to a prompt, and from a reply to actions."""

from dart.agents._base import Agent, images_in
from dart.agents._factory import create_agent
from dart.agents._rollout_context import Player, RolloutContext, finite, require_number

__all__ = [
    "Agent",
    "Player",
    "RolloutContext",
    "create_agent",
    "finite",
    "images_in",
    "require_number",
]
