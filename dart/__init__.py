"""Asynchronous reinforcement learning for GUI and tool agents on one workstation."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dart.actors import RemoteError
    from dart.app import arun, run
    from dart.config import Config, ConfigError, load_config
    from dart.records import Summary

__all__ = ["Config", "ConfigError", "RemoteError", "Summary", "arun", "load_config", "run"]

_HOMES = {"RemoteError": "actors", "Summary": "records", "arun": "app", "run": "app"}


def __getattr__(name: str) -> object:
    # Lazy, so that child processes and users of `dart.actors` load nothing else.
    if name not in __all__:
        raise AttributeError(f"module 'dart' has no attribute {name!r}")
    return getattr(importlib.import_module(f"dart.{_HOMES.get(name, 'config')}"), name)
