"""A user's own agent, which plays whole episodes and reaches the policy through the gateway."""

from dart.gateway._player import GatewayPlayer
from dart.gateway._protocols import AgentFunction, Endpoint, Reward

__all__ = ["AgentFunction", "Endpoint", "GatewayPlayer", "Reward"]
