"""From `env.kind` to a provider."""

from dart.config import Config, ConfigError, load_kind, place_of
from dart.envs._base import EnvProvider


def create_provider(config: Config) -> EnvProvider:
    """Make the provider of the config's environment."""
    provider = load_kind(config, "env")(config)
    if not isinstance(provider, EnvProvider):
        raise ConfigError(
            f"{place_of(config, 'env.kind')} gave a {type(provider).__name__}. "
            "Return a dart.EnvProvider."
        )
    return provider
