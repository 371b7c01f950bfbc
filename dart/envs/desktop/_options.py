"""The keys of `env.options` for the desktop."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta, Struct

from dart.config import Config, Conflict
from dart.envs._options import option_conflicts

SCREEN_SIZE = (1280, 720)

Side = Annotated[int, Meta(ge=480, le=4096)]


class Options(Struct, frozen=True):
    """Each limit is for one episode."""

    screen: tuple[Side, Side] = SCREEN_SIZE
    memory_mib: Annotated[int, Meta(ge=128, le=2**20)] = 2048
    disk_mib: Annotated[int, Meta(ge=16, le=2**20)] = 256
    """For each of the home, /tmp and /dev/shm, which are kept in memory."""
    processes: Annotated[int, Meta(ge=16, le=2**20)] = 256
    """Threads count too."""
    cores: Annotated[int, Meta(ge=1, le=1024)] = 2
    network: bool = False


def conflicts(config: Config) -> Iterator[Conflict]:
    if not (config.tasks.names or config.tasks.file):
        yield ("tasks.names", "tasks.file"), 'is missing. Add names = ["*"] under [tasks].'
    yield from option_conflicts(config, Options)
