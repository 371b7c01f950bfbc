"""From an observation to a prompt, and from a reply to actions."""

from dart.agents._base import Agent
from dart.agents._plain import PlainAgent
from dart.agents.uitars import UiTars
from dart.config import Config

__all__ = ["Agent", "create_agent"]


def create_agent(config: Config) -> Agent:
    return UiTars(config) if config.agent.kind == "uitars" else PlainAgent(config.agent)
