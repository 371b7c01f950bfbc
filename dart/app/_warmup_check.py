"""`dart doctor`'s check of the warm-up: it reads every source, and has the solver play a little."""

import tempfile
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from dart._support.services import running
from dart.config import Config
from dart.envs import Check
from dart.learn.warmup import read_sources, require_sources
from dart.policy import Policy
from dart.records import Episode, Task
from dart.rollout import Player, play_solver
from dart.store import RunFolder, open_for_reading
from dart.store._warmup import PROGRESS
from dart.tasks import split_tasks

_SOLVER_EPISODES = 8


def warmup_checks(player: Player) -> list[Check]:
    """One check if the config has a warm-up, and otherwise none."""
    return [Check("warm-up", partial(_read_sources, player))] if player.config.warmup else []


async def _read_sources(player: Player) -> str:
    config = player.config
    if await _is_over(config):
        return "it is over, so its sources are not read again"
    require_sources(config)
    tasks = split_tasks(config, player.tasks())
    solve = partial(_play_some, player, list(tasks.train))
    with tempfile.TemporaryDirectory(prefix="dart-") as images:
        sources = await read_sources(config, tasks, RunFolder(Path(images)), solve)
    found = " ".join(source.describe() for source in sources)
    if config.warmup and config.warmup.solver:
        found += f" The solver played at most {_SOLVER_EPISODES} episodes for this check."
    return found


async def _is_over(config: Config) -> bool:
    if not RunFolder(config.run.dir).newest_checkpoint():
        return False
    async with open_for_reading(config.run.dir, config.store.url) as reader:
        return any(version.metrics.get(PROGRESS, 1) == 1 for version in await reader.versions())


async def _play_some(player: Player, tasks: list[Task]) -> list[Episode]:
    assert player.config.warmup is not None
    count = min(player.config.warmup.solver_episodes, _SOLVER_EPISODES)
    fewer = replace(player.config.warmup, solver_episodes=count)
    async with running(player.services()):
        return await play_solver(player, Policy(player.config), tasks, fewer)
