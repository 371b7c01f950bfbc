"""What `dart doctor` checks. `dart run` makes the quick ones before it spends anything."""

import shutil
from collections.abc import Sequence
from functools import partial

import anyio
from structlog.typing import FilteringBoundLogger

from dart.actors import Fault
from dart.app._gpu_checks import check_gpus
from dart.config import Config, needs_of, require_extra
from dart.envs import Check
from dart.learn.teacher import check_teacher
from dart.metrics import sinks_of
from dart.policy import Policy
from dart.records import Task
from dart.rollout import Player
from dart.sizing import GIB, checkpoint_bytes, size_of
from dart.store import RunFolder, check_database

_MIN_FREE = GIB // 4
_WORTH_NAMING = GIB // 10
_SCREENSHOT_BYTES_PER_PIXEL = 400_000 / (1920 * 1080)


class Caution(Fault):
    """What a check found is worth a warning, and stops nothing."""


def local_checks(config: Config, tasks: Sequence[Task]) -> list[Check]:
    """Return the checks of this machine's GPUs and disk."""
    return [
        Check("GPUs", partial(check_gpus, config)),
        Check("disk", partial(_disk, config, tasks)),
    ]


def model_checks(config: Config) -> list[Check]:
    """Return a check for each of the user's model servers."""
    servers = Policy(config).servers
    return [Check("model", partial(servers.describe, url)) for url in config.policy.urls]


def database_check(config: Config) -> Check:
    """Return the check that the store's database can be used."""
    return Check("database", partial(check_database, config))


def slow_checks(player: Player, log: FilteringBoundLogger) -> list[Check]:
    """Return the checks that start something: an environment, model servers or a teacher."""
    config = player.config
    start_servers = partial(_start_servers, config, log)
    own_servers = [] if config.policy.urls else [Check("model", start_servers)]
    teachers = [Check("teacher", partial(check_teacher, config, log))] if config.teacher else []
    sinks = [Check("metrics", partial(_sink, name)) for name in sinks_of(config)]
    return [*player.slow_checks(), *own_servers, *teachers, *sinks]


async def _sink(name: str) -> str:
    require_extra(name)
    return f"{name} is installed"


async def _start_servers(config: Config, log: FilteringBoundLogger) -> str:
    servers = Policy(config, log=log).servers
    async with anyio.create_task_group() as tasks:
        await tasks.start(servers.serve)
        which = (
            f"vLLM, {len(servers.replicas)} times," if config.policy.gpus else "the embedded server"
        )
        tasks.cancel_scope.cancel()
    return f"started {which} and generated with {config.policy.model}"


async def _disk(config: Config, tasks: Sequence[Task]) -> str:
    folder = next(path for path in (config.run.dir, *config.run.dir.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if free < _MIN_FREE:
        raise Fault(f"{folder} has only {free >> 20} MiB free. Make room, or move run.dir.")
    found = f"{free / GIB:.0f} GiB free in {folder}"
    screenshots = _screenshot_bytes(config, tasks)
    if screenshots:
        found += f"; screenshots may take {screenshots / GIB:.1f} GiB"
    count, each = _checkpoints_to_come(config)
    if each > free:
        raise Fault(
            f"{folder} has {free / GIB:.0f} GiB free, and one checkpoint takes about "
            f"{each / GIB:.0f}. Make room, move run.dir, or train an adapter."
        )
    if count * each >= _WORTH_NAMING:
        found += f"; {count} checkpoints may take {count * each / GIB:.1f} GiB"
    if screenshots + count * each > free:
        setting = "rollout.passes" if screenshots > count * each else "train.keep_checkpoints"
        raise Caution(f"{found}, so move run.dir or lower {setting}")
    return found


def _checkpoints_to_come(config: Config) -> tuple[int, float]:
    """How many more may lie on the disk at once, and the bytes of each. Both are 0 if unknown."""
    size = size_of(config.model_to_load)
    if not (config.train and size):
        return 0, 0
    # Beside the newest ones: the best, the one being written, and the warm-up's last.
    most = config.train.keep_checkpoints + (3 if config.warmup else 2)
    present = len(list(RunFolder(config.run.dir).path.glob("checkpoints/v*")))
    return max(most - present, 1), checkpoint_bytes(size, config.train)


def _screenshot_bytes(config: Config, tasks: Sequence[Task]) -> float:
    """What they take if every episode uses all its steps. 0 if their size is not declared."""
    screen_size = needs_of(config).screen_size
    if not (screen_size and config.uses_screenshots):
        return 0
    rollout = config.rollout
    steps = len(tasks) * rollout.passes * rollout.group_size * rollout.max_steps
    width, height = screen_size
    return steps * width * height * _SCREENSHOT_BYTES_PER_PIXEL
