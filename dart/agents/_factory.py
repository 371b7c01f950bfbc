"""From `agent.kind` to the agent that plays in an environment."""

import inspect

from dart.agents._base import Agent
from dart.agents._clicker import Clicker
from dart.agents._plain import PlainAgent
from dart.agents.uitars import UiTars
from dart.config import Config, ConfigError, load_code, place_of


def create_agent(config: Config) -> Agent:
    """For the user's own agent, which has no environment, the plain one stands in."""
    if config.agent.kind == "plain" or config.uses_gateway:
        return PlainAgent(config.agent)
    if config.agent.kind == "uitars":
        return UiTars(config)
    if config.agent.kind == "clicker":
        return Clicker(config.agent)
    factory, place = load_code(config, "agent.kind"), place_of(config, "agent.kind")
    if inspect.iscoroutinefunction(factory) or hasattr(factory, "__wrapped__"):
        raise ConfigError(f"{place} names a function that plays by itself. Remove env.kind.")
    agent: Agent = factory(config)
    if missing := [name for name in ("prompt", "parse") if not hasattr(agent, name)]:
        raise ConfigError(f"{place} gave an agent without {' or '.join(missing)}. Define it.")
    return agent
