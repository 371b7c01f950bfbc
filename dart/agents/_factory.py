"""From `agent.kind` to the agent that plays in an environment."""

import inspect

from dart.agents._base import Agent
from dart.agents._plain import PlainAgent
from dart.config import Config, ConfigError, load_kind, place_of


def create_agent(config: Config) -> Agent:
    """Make the agent. The plain one stands in for an agent that plays through the gateway."""
    if config.uses_gateway:
        return PlainAgent(config)
    factory = load_kind(config, "agent")
    place = place_of(config, "agent.kind")
    if inspect.iscoroutinefunction(factory) or hasattr(factory, "__wrapped__"):
        raise ConfigError(f"{place} names a function that plays by itself. Remove env.kind.")
    agent: Agent = factory(config)
    missing = [name for name in ("prompt", "parse") if not hasattr(agent, name)]
    if missing:
        raise ConfigError(f"{place} gave an agent without {' or '.join(missing)}. Define it.")
    return agent
