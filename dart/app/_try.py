"""`dart try`: one episode with the base model, no learner and no database."""

import dataclasses
from collections.abc import Callable, Sequence

import anyio.lowlevel
from anyio.abc import TaskStatus
from msgspec.structs import replace

from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Child, Supervisor
from dart.app._doctor import using_folder
from dart.app._method_checks import require_scoring
from dart.app._model import prepare_model, without_training
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.config import Config, ConfigError, suggest, unread_settings
from dart.policy import Policy
from dart.records import Episode, Step, Task
from dart.rollout import Runner
from dart.store import RunFolder

_START_TIMEOUT = 24 * 3600  # each part has tighter deadlines of its own


async def try_episode(
    config: Config, wanted: str | None, observer: Observer, on_step: Callable[[Step], None]
) -> tuple[Episode, list[str]]:
    """Play one episode, and return it with the end of a command's output.

    Its logs and screenshots go to `try` in run.dir.
    """
    if config.policy.gpus and RunFolder(config.run.dir).is_live():
        raise ConfigError(f"{config.run.dir}: a run here is using policy.gpus. Stop it first.")
    config = await prepare_model(config, observer)
    training = {name: getattr(config, name) for name in ("warmup", "teacher", "train", "data")}
    player, tasks = load_parts(without_training(config, config.run.dir / "try"))
    config = player.config
    for unread in unread_settings(replace(config, **training)):
        observer.tell(unread, warning=True)
    task = _choose(config, tasks, wanted)
    output: list[str] = []
    episode = Episode(
        id=runtime().new_id(),
        task_id=task.id,
        split="train",
        group_id="try",
        member=0,
        seed=derive_seed("try", config.run.seed) & ~1,
        started_at=runtime().now(),
    )

    async def play(*, task_status: TaskStatus[None]) -> None:
        task_status.started()
        observer.tell(f"Playing {task.id}.")
        episode.started_at = runtime().now()
        runner = Runner(player, policy, log=log)
        output.extend(await runner.play(episode, task, None, config.rollout.max_steps, on_step))

    with using_folder(player, observer) as log:
        policy = Policy(config, log=log)
        parts = [*player.services(), Child("policy", policy.servers.serve), Child("episode", play)]
        for check in player.quick_checks():
            await check.run()
        await require_scoring(config)
        observer.tell(f"Starting {config.policy.model}.")
        await Supervisor([*map(_once, parts)])()
    await anyio.lowlevel.checkpoint()
    return episode, output


def _once(part: Child) -> Child:
    return dataclasses.replace(
        part, restart="temporary", significant=True, start_timeout=_START_TIMEOUT
    )


def _choose(config: Config, tasks: Sequence[Task], wanted: str | None) -> Task:
    """By id, or else by its place in the list."""
    if wanted is None:
        return next(task for task in tasks if not task.unsupported)
    by_place = {str(number): task for number, task in enumerate(tasks, 1)}
    by_id = {task.id: task for task in tasks}
    task = by_id.get(wanted) or by_place.get(wanted)
    if task is None:
        advice = suggest(wanted, (task.id for task in tasks[:10_000]))
        raise ConfigError(f"{config.origin.file}: has no task {wanted!r}. {advice}")
    if task.unsupported:
        raise ConfigError(f"{task.id} cannot run, as {task.unsupported}. Choose another --task.")
    return task
