"""Fills the experience pool from `data.pool_from`. What it holds already is not read again."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec
from structlog.typing import FilteringBoundLogger

from dart._support.reasoning import with_reasoning
from dart._support.runtime import runtime
from dart.actors import Worker
from dart.agents import create_agent, images_in
from dart.config import Config, ConfigError, agent_conditions, needs_of
from dart.learn._recordings import Turns, replay
from dart.learn._requests import Request, Tokenize, Tokenized
from dart.records import SUCCESS, Task
from dart.store import Reader, RunFolder, Store, open_for_reading
from dart.store.trajectories import find_folders, read_outline

_TOKENIZE_TIMEOUT = 600
_OTHER_TASK = "are of another task with the same id"
_MEANING_OF_REPLIES = (("agent", "kind"), ("agent", "click_by"), ("policy", "max_pixels"))
"""A stored run's replies mean the same here only if it agrees on these settings."""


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
        self._training_reply = needs_of(config).training_reply
        self._report = _Report()

    async def take(self, source: Path) -> _Report:
        if RunFolder(source).read_manifest():
            async with open_for_reading(source) as reader:
                await self._take_run(reader)
        else:
            await self._take_trajectories(source)
        return self._report

    async def _take_run(self, reader: Reader) -> None:
        await self._require_same_meaning(reader)
        listed = list(self._tasks.values())
        redefined = set(await reader.redefined_tasks(listed, self._store.folder.path))
        for episode_id, task_id in await reader.successes():
            if task_id in redefined:
                self._report.left_out[_OTHER_TASK] += 1
            elif key := self._key_if_new(episode_id, task_id):
                await self._take_episode(reader, episode_id, key)

    async def _require_same_meaning(self, reader: Reader) -> None:
        settings = await reader.settings()
        if not settings:  # that run never began
            return
        for section, name in _MEANING_OF_REPLIES:
            theirs = settings[section][name]
            if theirs != getattr(getattr(self._config, section), name):
                raise ConfigError(
                    f"{reader.folder.path}: this run's replies are for {section}.{name} = "
                    f"{theirs!r}. Use that, or take the run out of data.pool_from."
                )

    async def _take_episode(self, reader: Reader, episode_id: str, key: str) -> None:
        episode = await reader.episode(episode_id)
        turns = [
            (step.prompt, with_reasoning(step.reply, step.reasoning)) for step in episode.steps
        ]
        try:
            await runtime().on_disk(partial(self._copy_images, reader.folder, turns))
        except FileNotFoundError as error:
            episode = await reader.episode(episode_id)  # a live run may have pruned it just now
            if not episode.pruned:
                self._report.problems.append(f"{error.filename}: is missing. Restore it.")
                return
        if episode.pruned:
            self._report.left_out["were pruned by store.keep_gib"] += 1
            return
        source = f"{reader.folder.path}#{episode_id}"
        await self._add(key, episode.task_id, source, episode.reward or SUCCESS, turns)

    def _copy_images(self, origin: RunFolder, turns: Turns) -> None:
        for image in {image for prompt, _ in turns for image in images_in(prompt)}:
            self._store.folder.save_image(origin.image_path(image.sha256).read_bytes())

    async def _take_trajectories(self, source: Path) -> None:
        agent = create_agent(self._config)
        for folder in await runtime().on_disk(partial(find_folders, source)):
            try:
                outline = await runtime().on_disk(partial(read_outline, folder))
                names = [outline.task_id, f"{outline.domain}/{outline.task_id}"]
                task_id = next((name for name in names if name in self._tasks), "")
                if outline.is_evaluation:
                    self._report.left_out["are from evaluations"] += 1
                elif outline.reward < SUCCESS:
                    self._report.left_out["are failures"] += 1
                elif self._asks_otherwise(task_id, outline.instruction):
                    self._report.left_out[_OTHER_TASK] += 1
                elif key := self._key_if_new(folder.name, task_id):
                    blobs = self._store.folder
                    read_turns = partial(replay, folder, outline, agent, blobs, self._config)
                    turns = await runtime().on_disk(read_turns)
                    await self._add(key, task_id, str(folder), outline.reward, turns)
            except ConfigError as error:
                self._report.problems.append(str(error))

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

    async def _add(self, key: str, task_id: str, source: str, reward: float, turns: Turns) -> None:
        if self._training_reply:
            turns = [(prompt, self._training_reply(reply)) for prompt, reply in turns]
        request = Tokenize(turns, self._config.policy.template)
        answer = await self._worker.call(request, Tokenized, timeout=_TOKENIZE_TIMEOUT)
        if answer.problem:
            self._report.problems.append(f"{source}: {answer.problem}.")
            return
        await self._store.history.add_imported(key, task_id, source, reward, answer.samples)
        self._report.keys.append(key)
