"""The settings of a run, and how they are read."""

from dart.config._code import folder_of, import_code, load_code, names_code, place_of
from dart.config._fingerprint import agent_conditions
from dart.config._kinds import built_in_needs, load_kind, needs_of, pixel_limit, uses_shell
from dart.config._learning import DataConfig, TrainConfig
from dart.config._load import load_config
from dart.config._needs import Needs
from dart.config._plugins import load_plugins, with_plugin_defaults
from dart.config._problems import (
    ConfigError,
    Conflict,
    install_command,
    read_text,
    require_extra,
    suggest,
)
from dart.config._readers import unread_settings
from dart.config._schema import AgentConfig, Config, PolicyConfig, RunConfig
from dart.config._scoring import JudgeConfig, RewardConfig
from dart.config._secrets import public_settings, recover_store_url, without_password
from dart.config._stored_needs import StoredNeeds, stored_needs
from dart.config._system_prompt import SYSTEM_PROMPT_OPTIONS, system_prompt_of
from dart.config._teaching import TeacherConfig, WarmupConfig
from dart.config._upstream import convert_upstream

__all__ = [
    "SYSTEM_PROMPT_OPTIONS",
    "AgentConfig",
    "Config",
    "ConfigError",
    "Conflict",
    "DataConfig",
    "JudgeConfig",
    "Needs",
    "PolicyConfig",
    "RewardConfig",
    "RunConfig",
    "StoredNeeds",
    "TeacherConfig",
    "TrainConfig",
    "WarmupConfig",
    "agent_conditions",
    "built_in_needs",
    "convert_upstream",
    "folder_of",
    "import_code",
    "install_command",
    "load_code",
    "load_config",
    "load_kind",
    "load_plugins",
    "names_code",
    "needs_of",
    "pixel_limit",
    "place_of",
    "public_settings",
    "read_text",
    "recover_store_url",
    "require_extra",
    "stored_needs",
    "suggest",
    "system_prompt_of",
    "unread_settings",
    "uses_shell",
    "with_plugin_defaults",
    "without_password",
]
