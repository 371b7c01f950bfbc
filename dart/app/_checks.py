"""What `dart doctor` checks. `dart run` makes the quick ones before it spends anything."""

import shutil
from collections.abc import Sequence
from functools import partial

import anyio
from structlog.typing import FilteringBoundLogger

from dart.actors import Fault, deadline
from dart.config import Config, needs_of, require_extra
from dart.envs import Check
from dart.learn.teacher import check_teacher
from dart.metrics import sinks_of
from dart.policy import Policy, find_vllm
from dart.records import Task
from dart.rollout import Player
from dart.store import check_database

_GIB = 2**30
_MIN_FREE = _GIB // 4
_SCREENSHOT_BYTES_PER_PIXEL = 400_000 / (1920 * 1080)
_BUSY_MIB = 2048


def local_checks(config: Config, tasks: Sequence[Task]) -> list[Check]:
    """Return the checks of this machine's GPUs and disk."""
    return [Check("GPUs", partial(_gpus, config)), Check("disk", partial(_disk, config, tasks))]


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


async def _gpus(config: Config) -> str:
    wanted = dict.fromkeys(config.policy.gpus, "policy.gpus")
    if config.train and config.train.device != "cpu":
        wanted |= dict.fromkeys(config.train.gpus, "train.gpus")
    if not wanted:
        return "the config names none"
    program = f"; vLLM is {find_vllm(config)}" if config.policy.gpus else ""
    if not shutil.which("nvidia-smi"):
        return f"not checked, since nvidia-smi is missing{program}"
    query = ["--query-gpu=index,memory.used,memory.total", "--format=csv,noheader,nounits"]
    with deadline(60, "nvidia-smi"):
        result = await anyio.run_process(["nvidia-smi", *query], check=False)
    output = (result.stdout + result.stderr).decode(errors="replace").strip()
    if result.returncode:
        raise Fault(f"nvidia-smi failed: {output[:300]} Check the NVIDIA driver.")
    cards = {row[0]: row[1:] for row in (line.split(", ") for line in output.splitlines())}
    notes = []
    for number, key in wanted.items():
        gpu = str(number)
        if len(cards.get(gpu, ())) != 2:
            raise Fault(f"there is no GPU {gpu}. Set {key} to some of {', '.join(cards)}.")
        used, total = cards[gpu]
        note = f"{gpu} has {total} MiB"
        if used.isdigit() and int(used) > _BUSY_MIB:
            note += f", of which {used} are in use (free them)"
        notes.append(note)
    return "; ".join(notes)


async def _disk(config: Config, tasks: Sequence[Task]) -> str:
    folder = next(path for path in (config.run.dir, *config.run.dir.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if free < _MIN_FREE:
        raise Fault(f"{folder} has only {free >> 20} MiB free. Make room, or move run.dir.")
    found = f"{free / _GIB:.0f} GiB free in {folder}"
    needed = _screenshot_bytes(config, tasks)
    if not needed:
        return found
    advice = ", so move run.dir or lower rollout.passes" if needed > free else ""
    return f"{found}; screenshots may take {needed / _GIB:.1f} GiB{advice}"


def _screenshot_bytes(config: Config, tasks: Sequence[Task]) -> float:
    """What they take if every episode uses all its steps. 0 if their size is not declared."""
    screen_size = needs_of(config).screen_size
    if not (screen_size and config.uses_screenshots):
        return 0
    rollout = config.rollout
    steps = len(tasks) * rollout.passes * rollout.group_size * rollout.max_steps
    width, height = screen_size
    return steps * width * height * _SCREENSHOT_BYTES_PER_PIXEL
