"""Imports `agent.reward` from a module or, as verl does, from a file."""

import os
from collections.abc import Callable
from typing import Any

from dart.config import Config, ConfigError, folder_of, load_code, place_of
from dart.config._code import import_code


def import_reward(config: Config) -> tuple[str, Callable[..., Any]]:
    """Return the `module:name` by which a worker can import the reward, and the reward."""
    written, _, name = config.agent.reward.rpartition(":")
    if not written.endswith(".py"):
        return config.agent.reward, load_code(config, "agent.reward")
    place = place_of(config, "agent.reward")
    folder = folder_of(config)
    # Unlike those of Path, these two functions raise for no text.
    file = folder / os.path.expanduser(written)  # noqa: PTH111
    if not os.path.isfile(file):  # noqa: PTH113
        raise ConfigError(f"{place} names {file}, which is no file. Correct the path.")
    if "." in file.stem:
        raise ConfigError(f"{place} names {file}, which has a dot before its ending. Rename it.")
    reference = f"{file.stem}:{name}"
    try:
        return reference, import_code(reference, place, file.parent)
    except ImportError as error:
        raise ConfigError(
            f"{place} names {file}, which cannot be imported by itself ({error}). If it is part "
            f'of a package, write "package.{reference}".'
        ) from None
