"""Gymnasium's registered environments, each in a worker process."""

from collections.abc import Iterator

from dart.config import Config, Conflict, Needs
from dart.envs._base import EnvProvider
from dart.envs._options import option_conflicts
from dart.envs.gymnasium._requests import Options


def _conflicts(config: Config) -> Iterator[Conflict]:
    if not (config.tasks.names or config.tasks.file):
        yield (
            ("tasks.names", "tasks.file"),
            'is missing. Add names = ["FrozenLake-v1"] under [tasks].',
        )
    yield from option_conflicts(config, Options)


@Needs(
    options=Options.__struct_fields__,
    reads=["env.observe"],
    conflicts=_conflicts,
    extras=["gymnasium"],
    slot_name="worker",
)
def create(config: Config) -> EnvProvider:
    """Make the provider of Gymnasium's environments."""
    from dart.envs.gymnasium._provider import Gymnasium

    return Gymnasium(config)
