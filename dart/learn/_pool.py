"""Fills the experience pool from `data.pool_from`. What it holds already is not read again."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import Worker
from dart.config import Config, ConfigError, agent_conditions, public_settings
from dart.learn._demonstrations import copy_images, demonstration_of, require_same_meaning, tokenize
from dart.learn._recordings import recordings_agent, replay
from dart.learn._requests import Request
from dart.records import Step, Task
from dart.store import Reader, RunFolder, Store, open_for_reading
from dart.store.trajectories import find_folders, read_outline

_OTHER_TASK = "are of another task with the same id"
_SCORING = ("reward.episode", "reward.group", "judge.model", "judge.weight", "judge.score_weight")


async def fill_pool(
    config: Config,
    tasks: Sequence[Task],
    store: Store,
    worker: Worker[Request],
    log: FilteringBoundLogger,
) -> None:
    """Import the successes of every source, and remove imported ones that none of them has."""
    store.folder.pins.hold("pool")  # screenshots are copied before a row names them
    try:
        held = await store.history.imported_ids()
        wanted: set[str] = set()
        for source in config.data.pool_from:
            report = await _Importer(config, tasks, store, worker, held).take(source)
            report.write_to(log, source)
            wanted.update(report.keys)
        await store.history.remove_imported(held - wanted)
    finally:
        store.folder.pins.release("pool")


def pool_key(config: Config, name: str) -> str:
    """Name an imported success. A change to how prompts are made gives another key."""
    recipe: list[object] = [name, agent_conditions(config.agent), config.image_settings]
    if config.policy.template:  # only when set, so that older runs keep their pool
        recipe.append(sorted(config.policy.template.items()))
    return hashlib.sha256(msgspec.json.encode(recipe)).hexdigest()[:32]


@dataclass
class _Report:
    """What became of one source's episodes."""

    keys: list[str] = field(default_factory=list)
    """Of the successes that the pool has from it."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many were left out, by reason."""
    problems: list[str] = field(default_factory=list)
    """Why some cannot be read."""
    other_scoring: list[str] = field(default_factory=list)
    """The settings of rewards in which it differs from this run."""

    def write_to(self, log: FilteringBoundLogger, source: Path) -> None:
        message = f"The pool has {len(self.keys)} successes from {source}"
        for reason, count in self.left_out.items():
            message += f"; {count} {reason}"
        if self.problems:
            message += f"; {len(self.problems)} cannot be read, such as {self.problems[0]}"
        else:
            message += "."
        write = log.warning if self.problems or not self.keys else log.info
        write("pool", problems=self.problems, message=message)
        if self.keys and self.other_scoring:
            message = (
                f"The successes from {source} keep the rewards that they had under another "
                f"{self.other_scoring[0]}. Check that those compare with this run's."
            )
            log.warning("pool_rewards", message=message)


class _Importer:
    """Imports one source: a run of dart's, or a folder of DART-GUI's trajectories."""

    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        store: Store,
        worker: Worker[Request],
        held: set[str],
    ) -> None:
        self._config = config
        self._tasks = {task.id: task for task in tasks}
        self._store = store
        self._worker = worker
        self._held = held
        self._report = _Report()

    async def take(self, source: Path) -> _Report:
        if RunFolder(source).read_manifest():
            async with open_for_reading(source) as reader:
                await self._take_run(reader)
        else:
            await self._take_trajectories(source)
        return self._report

    async def _take_run(self, reader: Reader) -> None:
        await require_same_meaning(reader, self._config, "data.pool_from")
        self._note_scoring(await reader.settings())
        listed = list(self._tasks.values())
        redefined = set(await reader.redefined_tasks(listed, self._store.folder.path))
        for episode_id, task_id in await reader.successes():
            if task_id in redefined:
                self._report.left_out[_OTHER_TASK] += 1
            elif key := self._key_if_new(episode_id, task_id):
                await self._take_episode(reader, episode_id, key)

    async def _take_episode(self, reader: Reader, episode_id: str, key: str) -> None:
        episode = await reader.episode(episode_id)
        try:
            copy = partial(copy_images, episode.steps, reader.folder, self._store.folder)
            await runtime().on_disk(copy)
        except FileNotFoundError as error:
            episode = await reader.episode(episode_id)  # a live run may have pruned it just now
            if not episode.pruned:
                self._report.problems.append(f"{error.filename}: is missing. Restore it.")
                return
        if episode.pruned:
            self._report.left_out["were pruned by store.keep_gib"] += 1
            return
        source = f"{reader.folder.path}#{episode_id}"
        assert episode.reward is not None
        if episode.reward < self._config.rollout.success_at:
            self._report.left_out["are below this run's rollout.success_at"] += 1
            return
        await self._add(key, episode.task_id, source, episode.reward, episode.steps)

    async def _take_trajectories(self, source: Path) -> None:
        self._note_scoring({})
        agent = recordings_agent(source, self._config)
        for folder in await runtime().on_disk(partial(find_folders, source)):
            try:
                outline = await runtime().on_disk(partial(read_outline, folder))
                names = [outline.task_id, f"{outline.domain}/{outline.task_id}"]
                task_id = next((name for name in names if name in self._tasks), "")
                if outline.is_evaluation:
                    self._report.left_out["are from evaluations"] += 1
                elif outline.reward < self._config.rollout.success_at:
                    self._report.left_out["are failures"] += 1
                elif self._asks_otherwise(task_id, outline.instruction):
                    self._report.left_out[_OTHER_TASK] += 1
                elif key := self._key_if_new(folder.name, task_id):
                    blobs = self._store.folder
                    read_steps = partial(replay, folder, outline, agent, blobs, self._config)
                    steps = await runtime().on_disk(read_steps)
                    await self._add(key, task_id, str(folder), outline.reward, steps)
            except ConfigError as error:
                self._report.problems.append(str(error))

    def _note_scoring(self, stored: Mapping[str, Any]) -> None:
        """Compare the settings that made the source's rewards with this run's."""
        own = public_settings(self._config)
        for section, name in (key.split(".") for key in _SCORING):
            theirs, ours = ((one.get(section) or {}).get(name) or None for one in (stored, own))
            if theirs != ours:
                self._report.other_scoring.append(f"{section}.{name}")

    def _asks_otherwise(self, task_id: str, recorded: str) -> bool:
        """Whether the task has an instruction of its own, which the recorded one lacks."""
        task = self._tasks.get(task_id)
        own = task.data.get("instruction") if task else None
        return isinstance(own, str) and own.strip() not in recorded

    def _key_if_new(self, name: str, task_id: str) -> str | None:
        """Return the key to import a success under. One that needs no import is only reported."""
        if task_id not in self._tasks:
            self._report.left_out["are of tasks that are not trained on"] += 1
            return None
        key = pool_key(self._config, name)
        if key in self._held:
            self._report.keys.append(key)
            return None
        return key

    async def _add(
        self, key: str, task_id: str, source: str, reward: float, steps: Sequence[Step]
    ) -> None:
        demonstrations = [demonstration_of(step, self._config) for step in steps]
        answer = await tokenize(demonstrations, self._config, self._worker)
        if answer.problem:
            self._report.problems.append(f"{source}: {answer.problem}.")
            return
        await self._store.history.add_imported(key, task_id, source, reward, answer.samples)
        self._report.keys.append(key)
