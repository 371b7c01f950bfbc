"""The defaults that an agent or an environment declares, in place of dart's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

import msgspec
from msgspec.structs import replace

from dart.config._code import folder_of, place_of
from dart.config._fields import FIELDS, convert, default_of, explain, split_at_commas
from dart.config._kinds import Role, kind_of
from dart.config._needs import Needs
from dart.config._problems import ConfigError, suggest
from dart.config._schema import Config
from dart.config._variables import UnsetVariable, expand, read_variables

# The other settings say which plug-ins there are, or are used before any is imported.
_KEYS = {
    f"{section}.{name}": field
    for section in ("tasks", "env", "osworld", "agent", "policy", "rollout")
    for name, field in FIELDS[section].items()
    if name not in ("kind", "model", "family")
}


def with_defaults(config: Config, role: Role, needs: Needs) -> Config:
    """Return `config` with these defaults, for keys that are unwritten and at dart's default.

    A program that sets a key to dart's own default cannot be told from one that leaves it.
    """
    if not needs.defaults:
        return config
    folder = folder_of(config)
    variables = read_variables(folder)
    place = f"{place_of(config, f'{role}.kind')} names {kind_of(config, role)}, whose default for"
    for key, written in needs.defaults.items():
        if key not in _KEYS:
            raise ConfigError(f"{place} {key} is not one that it can have. {suggest(key, _KEYS)}")
        section, name = key.split(".")
        settings = getattr(config, section)
        if key in config.origin.written or getattr(settings, name) != default_of(_KEYS[key]):
            continue
        try:
            value = _read(key, written, variables)
        except UnsetVariable:
            continue
        except msgspec.ValidationError as error:
            raise ConfigError(f"{place} {key} {explain(error, written, _KEYS[key])}") from None
        if isinstance(value, Path):
            value = (folder / value.expanduser()).resolve()
        if key == "agent.drop_images" and "agent.max_images" in config.origin.written:
            value = min(value, config.agent.max_images)  # the user's window may be smaller
        config = replace(config, **{section: replace(settings, **{name: value})})
    return config


def _read(key: str, written: Any, variables: Mapping[str, str]) -> Any:
    field = _KEYS[key]
    value = expand(written, variables)
    if isinstance(value, str) and get_origin(field.type) is tuple:
        value = split_at_commas(value)
        if key == "env.urls":  # DART-GUI takes host:port
            value = [url if "://" in url else f"http://{url}" for url in value]
    return convert(value, field)
