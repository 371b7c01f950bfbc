"""The checks and defaults that wait until the user's agent and environment are imported."""

from dart.config._checks import find_conflicts
from dart.config._code import place_of
from dart.config._defaults import with_defaults
from dart.config._kind_checks import declared_conflicts, unread_options
from dart.config._kinds import Role, built_in_needs, declared, is_built_in, load_kind
from dart.config._learning_checks import with_method_defaults
from dart.config._needs import declared_by
from dart.config._problems import ConfigError
from dart.config._rubric import with_rubric
from dart.config._schema import Config
from dart.config._system_prompt import with_system_prompt

_ROLES: tuple[Role, ...] = ("agent", "env")


def load_plugins(config: Config) -> Config:
    """Import the user's agent and environment, and return `config` with their defaults.

    Raises `ConfigError` if one cannot be imported, or conflicts with a setting.
    """
    plugins = {
        role: declared_by(load_kind(config, role))
        for role in _ROLES
        if not is_built_in(config, role)
    }
    completed = with_method_defaults(with_plugin_defaults(config))
    conflicts = list(find_conflicts(completed)) if completed is not config else []
    for role, needs in plugins.items():
        conflicts += declared_conflicts(completed, role, needs)
    # A program may have set the options after `load_config` checked them.
    built_in = built_in_needs("agent", config.agent.kind)
    conflicts += unread_options(completed, "agent", built_in)
    if built_in.options and built_in.conflicts:
        conflicts += declared_conflicts(completed, "agent", built_in)
    if conflicts:
        problems = [f"{place_of(config, keys[0])} {problem}" for keys, problem in conflicts]
        raise ConfigError(*dict.fromkeys(problems))
    return with_rubric(with_system_prompt(completed))


def with_plugin_defaults(config: Config) -> Config:
    """Return `config` with the defaults of those plug-ins that can be imported."""
    for role in _ROLES:
        if not is_built_in(config, role):
            config = with_defaults(config, role, declared(config, role))
    return config
