"""The settings of a run, and how they are read."""

from dart.config._code import import_code, load_code, names_code, place_of
from dart.config._learning import DataConfig, TrainConfig
from dart.config._load import load_config
from dart.config._problems import ConfigError, install_command, read_text, require_extra, suggest
from dart.config._schema import AgentConfig, Config, PolicyConfig, RunConfig
from dart.config._secrets import public_settings, recover_store_url, without_password
from dart.config._upstream import convert_upstream

__all__ = [
    "AgentConfig",
    "Config",
    "ConfigError",
    "DataConfig",
    "PolicyConfig",
    "RunConfig",
    "TrainConfig",
    "convert_upstream",
    "import_code",
    "install_command",
    "load_code",
    "load_config",
    "names_code",
    "place_of",
    "public_settings",
    "read_text",
    "recover_store_url",
    "require_extra",
    "suggest",
    "without_password",
]
