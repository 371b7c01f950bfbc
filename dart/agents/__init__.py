"""From an observation to a prompt, and from a reply to actions."""

from dart.agents._base import Agent, images_in
from dart.agents._clicker import Clicker
from dart.agents._plain import PlainAgent
from dart.agents.uitars import UiTars
from dart.config import Config

__all__ = ["Agent", "create_agent", "images_in"]


def create_agent(config: Config) -> Agent:
    if config.agent.kind == "uitars":
        return UiTars(config)
    return Clicker(config.agent) if config.agent.kind == "clicker" else PlainAgent(config.agent)
