"""Where episodes are played."""

from dart.envs._base import Check, Environment, EnvProvider
from dart.envs._factory import create_provider

__all__ = ["Check", "EnvProvider", "Environment", "create_provider"]
