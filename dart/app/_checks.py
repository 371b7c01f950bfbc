"""What `dart doctor` checks. `dart run` makes the quick ones before it spends anything."""

import shutil
from collections.abc import Sequence
from functools import partial

import anyio

from dart.actors import Fault, deadline
from dart.config import Config, require_extra
from dart.envs import Check, Provider
from dart.metrics import sinks_of
from dart.policy import Policy, find_vllm
from dart.records import Task
from dart.store import check_database

_GIB = 2**30
_MIN_FREE = _GIB // 4
_SCREENSHOT_BYTES = 400_000
_BUSY_MIB = 2048


def local_checks(config: Config, tasks: Sequence[Task]) -> list[Check]:
    return [Check("GPUs", partial(_gpus, config)), Check("disk", partial(_disk, config, tasks))]


def model_checks(config: Config) -> list[Check]:
    servers = Policy(config).servers
    return [Check("model", partial(servers.describe, url)) for url in config.policy.urls]


def database_check(config: Config) -> Check:
    return Check("database", partial(check_database, config))


def slow_checks(config: Config, provider: Provider) -> list[Check]:
    own_servers = [] if config.policy.urls else [Check("model", partial(_start_servers, config))]
    sinks = [Check("metrics", partial(_sink, name)) for name in sinks_of(config)]
    return [*provider.slow_checks(), *own_servers, *sinks]


async def _sink(name: str) -> str:
    require_extra(name)
    return f"{name} is installed"


async def _start_servers(config: Config) -> str:
    servers = Policy(config).servers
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
    for gpu, key in ((str(number), key) for number, key in wanted.items()):
        if len(cards.get(gpu, ())) != 2:
            raise Fault(f"there is no GPU {gpu}. Set {key} to some of {', '.join(cards)}.")
        used, total = cards[gpu]
        busy = (
            f", of which {used} are in use (free them)"
            if used.isdigit() and int(used) > _BUSY_MIB
            else ""
        )
        notes.append(f"{gpu} has {total} MiB{busy}")
    return "; ".join(notes)


async def _disk(config: Config, tasks: Sequence[Task]) -> str:
    folder = next(path for path in (config.run.dir, *config.run.dir.parents) if path.exists())
    free = shutil.disk_usage(folder).free
    if free < _MIN_FREE:
        raise Fault(f"{folder} has only {free >> 20} MiB free. Make room, or move run.dir.")
    rollout = config.rollout
    steps = len(tasks) * rollout.passes * rollout.group_size * rollout.max_steps
    found, need = f"{free / _GIB:.0f} GiB free in {folder}", steps * _SCREENSHOT_BYTES
    if not (need and config.env.kind == "osworld"):
        return found
    advice = ", so move run.dir or lower rollout.passes" if need > free else ""
    return f"{found}; screenshots may take {need / _GIB:.1f} GiB{advice}"
