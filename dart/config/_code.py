"""The user's code that a setting names, as `package.module:name`."""

import hashlib
import importlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from dart.config._problems import ConfigError
from dart.config._schema import Config

_SCRIPTS = (".py", ".js", ".mjs", ".ts", ".sh", ".rb")


def names_code(value: str) -> bool:
    """Tell whether a setting's value has the form `package.module:name`."""
    return re.fullmatch(r"\w[\w.]*:\w+", value) is not None


def place_of(config: Config, key: str) -> str:
    """Return the start of a message about a setting: the config's file and the key."""
    return f"{config.origin.file or 'config'}: {key}"


def folder_of(config: Config) -> Path:
    """Return the folder that the config's paths start from."""
    return config.origin.file.parent if config.origin.file else Path.cwd()


def hash_code(config: Config) -> tuple[str, ...]:
    """Hash the command's scripts, and the modules beside the config that evaluations depend on."""
    settings = (config.agent.kind, config.agent.reward, config.env.kind, config.policy.family)
    scripts = [part for part in config.agent.command if part.endswith(_SCRIPTS)]
    reward_file = config.agent.reward.rpartition(":")[0]
    if reward_file.endswith(".py"):
        scripts.append(os.path.expanduser(reward_file))  # noqa: PTH111 - Path's may raise
    return _hash_files(config, _module_files(*settings, config.reward.episode) + scripts)


def hash_group_reward(config: Config) -> tuple[str, ...]:
    """Hash the module of `reward.group`, on which no evaluation depends."""
    return _hash_files(config, _module_files(config.reward.group))


def _module_files(*settings: str) -> list[str]:
    modules = [value.partition(":")[0] for value in settings if names_code(value)]
    return [module.replace(".", "/") + ".py" for module in modules]


def _hash_files(config: Config, files: list[str]) -> tuple[str, ...]:
    folder = config.origin.file.parent if config.origin.file else Path()
    hashes = []
    for name in files:
        with suppress(OSError, ValueError), (folder / name).open("rb") as file:
            hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return tuple(hashes)


def load_code(config: Config, key: str) -> Callable[..., Any]:
    """The class or function that the setting `key` names. Its module may lie beside the config."""
    section, field = key.split(".")
    reference = getattr(getattr(config, section), field)
    folder = config.origin.file.parent if config.origin.file else None
    return import_code(reference, place_of(config, key), folder)


def import_code(reference: str, place: str, folder: Path | None) -> Callable[..., Any]:
    """Import `module:name`, perhaps from `folder`. Errors begin with `place`, the setting."""
    module, _, name = reference.partition(":")
    if folder and str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()  # a notebook may have written the file just now
    try:
        loaded = importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{place} needs the module {error.name}. Install it, or put it beside the config."
        ) from None
    except SyntaxError as error:
        raise ConfigError(f"{error.filename}:{error.lineno}: {error.msg}. Correct it.") from None
    except SystemExit:
        raise ConfigError(
            f"{place} names {module}, which exits when it is imported. Put its script under "
            '`if __name__ == "__main__":`.'
        ) from None
    if folder:
        _require_unshadowed(place, folder, module)
    found: Callable[..., Any] | None = getattr(loaded, name, None)
    if missing := sorted(getattr(found, "__abstractmethods__", ())):
        raise ConfigError(f"{place} names {name}, which lacks {', '.join(missing)}. Define it.")
    if not callable(found):
        file = getattr(loaded, "__file__", None) or module
        raise ConfigError(f"{place} names {name}, which is no class or function of {file}.")
    return found


def _require_unshadowed(place: str, folder: Path, module: str) -> None:
    """Python would silently take an installed module of that name, or an earlier config's."""
    beside = folder / f"{module.replace('.', '/')}.py"
    taken = getattr(sys.modules[module], "__file__", None)
    if beside.is_file() and not (taken and Path(taken).resolve() == beside.resolve()):
        raise ConfigError(
            f"{place} means {beside}, but Python has a module {module} already "
            f"({taken or 'built in'}). Rename the file."
        )
