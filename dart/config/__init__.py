"""The settings of a run, and how they are read."""

from dart.config._load import load_config
from dart.config._problems import ConfigError, read_text, require_extra, suggest
from dart.config._schema import (
    AgentConfig,
    Config,
    EnvConfig,
    EvalConfig,
    PolicyConfig,
    RolloutConfig,
    RunConfig,
    StoreConfig,
    TasksConfig,
    TrainConfig,
)
from dart.config._secrets import public_settings, recover_store_url, without_password

__all__ = [
    "AgentConfig",
    "Config",
    "ConfigError",
    "EnvConfig",
    "EvalConfig",
    "PolicyConfig",
    "RolloutConfig",
    "RunConfig",
    "StoreConfig",
    "TasksConfig",
    "TrainConfig",
    "load_config",
    "public_settings",
    "read_text",
    "recover_store_url",
    "require_extra",
    "suggest",
    "without_password",
]
