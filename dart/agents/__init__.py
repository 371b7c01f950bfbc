"""From an observation to a prompt, and from a reply to actions."""

from dart.agents._base import Agent
from dart.agents._plain import PlainAgent
from dart.config import Config

__all__ = ["Agent", "create_agent"]


def create_agent(config: Config) -> Agent:
    return PlainAgent(config.agent)
