"""Asynchronous reinforcement learning for GUI and tool agents on one workstation."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dart.actors import RemoteError
    from dart.agents import Agent
    from dart.app import Run, arun, open_run, run
    from dart.config import Config, ConfigError, Needs, load_config
    from dart.envs import Check, Environment, EnvProvider
    from dart.gateway import AgentFunction, Endpoint, Reward
    from dart.records import Event, Summary

__all__ = [
    "Agent",
    "AgentFunction",
    "Check",
    "Config",
    "ConfigError",
    "Endpoint",
    "EnvProvider",
    "Environment",
    "Event",
    "Needs",
    "RemoteError",
    "Reward",
    "Run",
    "Summary",
    "arun",
    "load_config",
    "open_run",
    "run",
]

_HOMES = {
    "actors": ("RemoteError",),
    "agents": ("Agent",),
    "app": ("Run", "arun", "open_run", "run"),
    "config": ("Config", "ConfigError", "Needs", "load_config"),
    "envs": ("Check", "Environment", "EnvProvider"),
    "gateway": ("AgentFunction", "Endpoint", "Reward"),
    "records": ("Event", "Summary"),
}


def __getattr__(name: str) -> object:
    # Lazy, so that child processes and users of `dart.actors` load nothing else.
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"dart.{home}"), name)
    raise AttributeError(f"module 'dart' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
