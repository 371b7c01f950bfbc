"""Playing the tasks' solutions for `dart demonstrate`."""

from pathlib import Path

from msgspec.structs import replace

from dart._support.services import running
from dart.app._doctor import using_folder
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.config import Config, ConfigError, WarmupConfig
from dart.config._teaching import SOLUTIONS
from dart.policy import Policy
from dart.records import Episode
from dart.rollout import play_solver
from dart.tasks import split_tasks


async def demonstrate(
    config: Config, folder: Path, count: int | None, observer: Observer
) -> list[Episode]:
    """Play `count` episodes, by default one of each training task. Screenshots go to `folder`."""
    if config.uses_gateway:
        raise ConfigError(f"{config.origin.file}: has no environment, so it has no solutions.")
    solver = config.warmup.solver if config.warmup else ""
    warmup = WarmupConfig(solver=solver or SOLUTIONS)
    player, tasks = load_parts(replace(config, run=replace(config.run, dir=folder)))
    training = split_tasks(player.config, tasks).train
    warmup = replace(warmup, solver_episodes=count or len(training))
    with using_folder(player, observer):
        async with running(player.services()):
            return await play_solver(player, Policy(player.config), training, warmup)
