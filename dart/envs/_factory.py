"""From `env.kind` to a provider."""

import importlib
import sys

from dart.config import Config, ConfigError
from dart.envs._base import EnvProvider
from dart.envs.miniwob import MiniWob
from dart.envs.osworld import OsWorld


def create_provider(config: Config) -> EnvProvider:
    if config.env.kind == "miniwob":
        return MiniWob(config)
    if config.env.kind == "osworld":
        return OsWorld(config)
    place = f"{config.origin.file or 'config'}: env.kind"
    module, _, name = config.env.kind.partition(":")
    if config.origin.file and str(config.origin.file.parent) not in sys.path:
        sys.path.append(str(config.origin.file.parent))
    try:
        factory = getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{place} needs the module {error.name}. Install it, or put it beside the config."
        ) from None
    except SyntaxError as error:
        raise ConfigError(f"{error.filename}:{error.lineno}: {error.msg}. Correct it.") from None
    if missing := sorted(getattr(factory, "__abstractmethods__", ())):
        raise ConfigError(f"{place} names {name}, which lacks {', '.join(missing)}. Define it.")
    if not callable(factory):
        raise ConfigError(f"{place} names {name}, which is no class or function of {module}.")
    provider = factory(config)
    if not isinstance(provider, EnvProvider):
        raise ConfigError(
            f"{place} gave a {type(provider).__name__}. Return a dart.envs.EnvProvider."
        )
    return provider
