"""Makes sure that some function of the user's reads `train.options`.

A sampler and a filter are imported by the coordinator, and an advantage and a loss only by the
learner's process, so each of the two checks its own.
"""

from collections.abc import Iterable
from pathlib import Path

from dart.algorithm._plugins import Plugin, has_options_parameter
from dart.config import Config, ConfigError, load_code, names_code


def learner_must_take_options(config: Config) -> bool:
    """Whether `train.options` is set, and neither the sampler nor the filter takes it."""
    if not (config.train and config.train.options):
        return False
    references = {"data.sampler": config.data.sampler, "data.filter": config.data.filter}
    own = [load_code(config, key) for key, value in references.items() if names_code(value)]
    return not any(map(has_options_parameter, own))


def require_a_reader(config: Config) -> None:
    """Refuse options that are left to a learner which runs none of the user's code."""
    if config.train and config.train.is_built_in and learner_must_take_options(config):
        require_options_taken([], config.origin.file)


def require_options_taken(plugins: Iterable[Plugin], config_file: Path | None) -> None:
    """Refuse options that are left to `plugins`, unless one of them takes them."""
    if not any(plugin.takes_options for plugin in plugins):
        raise ConfigError(
            f"{config_file or 'config'}: train.options is set, and none of your sampler, filter, "
            "advantage and loss has a parameter called options. Add one, or remove the setting."
        )
