"""Where episodes are played."""

from dart.envs._base import Check, Environment, EnvProvider, Provider, first_observation
from dart.envs._factory import create_provider

__all__ = [
    "Check",
    "EnvProvider",
    "Environment",
    "Provider",
    "create_provider",
    "first_observation",
]
