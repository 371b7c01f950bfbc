"""Keeping secrets out of what is stored, and finding the store's password again."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from dart.config._load import read_toml
from dart.config._problems import ConfigError
from dart.config._schema import Config
from dart.config._stored_needs import needs_to_store
from dart.config._variables import UNSTORED, UnsetVariable, expand, read_variables

_PASSWORD = re.compile(r"(?<=://)([^:/@]*):(.*)@")
_FALLBACK = "DART_STORE_PASSWORD"


def without_password(url: str) -> str:
    """`url` with a literal password replaced by a reference to a variable."""
    return _PASSWORD.sub(
        lambda login: (
            login[0] if re.fullmatch(r"\$\{\w+\}", login[2]) else f"{login[1]}:${{{_FALLBACK}}}@"
        ),
        url,
    )


def public_settings(config: Config) -> dict[str, Any]:
    """The settings and the declared needs as plain data, without what may be a secret."""
    settings: dict[str, Any] = msgspec.to_builtins(config, enc_hook=str)
    del settings["origin"]
    for key in UNSTORED:
        section, name = key.split(".")
        if settings[section]:
            del settings[section][name]
    settings["needs"] = msgspec.to_builtins(needs_to_store(config))
    settings["store"]["url"] = without_password(config.store.url)
    return settings


def recover_store_url(stored: str, config_file: Path | None) -> str:
    """Undo `without_password`, from the environment, the `.env` file or the config file."""
    variables = read_variables(config_file.parent if config_file else Path())
    try:
        return str(expand(stored, variables))
    except UnsetVariable as unset:
        if config_file:
            with suppress(ConfigError, UnsetVariable, KeyError, TypeError):
                written = read_toml(config_file)[1]["store"]["url"]
                if without_password(written) == stored:
                    return str(expand(written, variables))
        raise ConfigError(
            f"This run's episodes are in {stored}, and {unset} is not set. Export it and try again."
        ) from None
