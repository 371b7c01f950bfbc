"""Where episodes are played."""

from dart.envs._base import Environment, EnvProvider
from dart.envs._factory import create_provider

__all__ = ["EnvProvider", "Environment", "create_provider"]
