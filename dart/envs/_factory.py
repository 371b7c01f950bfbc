"""From `env.kind` to a provider."""

from dart.config import Config, ConfigError, load_code, place_of
from dart.envs._base import EnvProvider
from dart.envs.miniwob import MiniWob
from dart.envs.osworld import OsWorld


def create_provider(config: Config) -> EnvProvider:
    if config.env.kind == "miniwob":
        return MiniWob(config)
    if config.env.kind == "osworld":
        return OsWorld(config)
    provider = load_code(config, "env.kind")(config)
    if not isinstance(provider, EnvProvider):
        raise ConfigError(
            f"{place_of(config, 'env.kind')} gave a {type(provider).__name__}. "
            "Return a dart.EnvProvider."
        )
    return provider
