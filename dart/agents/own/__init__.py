"""A user's own agent, which plays whole episodes and reaches the policy through the gateway."""

from dart.agents.own._agent import OwnAgent
from dart.agents.own._protocols import AgentFunction, Endpoint, Reward

__all__ = ["AgentFunction", "Endpoint", "OwnAgent", "Reward"]
