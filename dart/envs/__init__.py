"""Where episodes are played.

Each environment's `__init__.py` declares its needs. `load_config` reads them there, so it imports
the provider only when one is made.
"""

from dart.envs._base import Check, Environment, EnvProvider, Shell
from dart.envs._factory import create_provider

__all__ = ["Check", "EnvProvider", "Environment", "Shell", "create_provider"]
