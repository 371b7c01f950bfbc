"""From an observation to a prompt, and from a reply to actions; or the user's own agent."""

from dart.agents._base import Agent, images_in
from dart.agents._factory import create_agent
from dart.agents._playing import Player, Playing, require_number
from dart.agents.own import AgentFunction, Endpoint, OwnAgent, Reward

__all__ = [
    "Agent",
    "AgentFunction",
    "Endpoint",
    "OwnAgent",
    "Player",
    "Playing",
    "Reward",
    "create_agent",
    "images_in",
    "require_number",
]
