"""Fills the experience pool from `data.pool_from`. What it holds already is not read again."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import Worker
from dart.agents import create_agent, images_in
from dart.agents.uitars import with_box_markers
from dart.config import Config, ConfigError
from dart.learn._recordings import Turns, replay
from dart.learn._requests import Request, Tokenize, Tokenized
from dart.records import SUCCESS, Task
from dart.store import Reader, RunFolder, Store, open_for_reading
from dart.store.trajectories import find_folders, read_outline

_TOKENIZE_TIMEOUT = 600
_MEANING_OF_REPLIES = (("agent", "kind"), ("agent", "click_by"), ("policy", "max_pixels"))


async def fill_pool(
    config: Config,
    tasks: Sequence[Task],
    store: Store,
    worker: Worker[Request],
    log: FilteringBoundLogger,
) -> None:
    store.folder.pins.hold("pool")  # screenshots are copied before a row names them
    try:
        await _fill(config, tasks, store, worker, log)
    finally:
        store.folder.pins.release("pool")


async def _fill(
    config: Config,
    tasks: Sequence[Task],
    store: Store,
    worker: Worker[Request],
    log: FilteringBoundLogger,
) -> None:
    held = await store.history.imported_ids()
    filler = _Filler(config, tasks, store, worker, held)
    for source in config.data.pool_from:
        if RunFolder(source).read_manifest():
            async with open_for_reading(source) as reader:
                await filler.take_run(reader)
        else:
            await filler.take_folders(source)
        counts, problems = filler.take_report()
        found = counts.pop("", 0)
        left_out = "".join(f"; {count} {why}" for why, count in counts.items())
        example = f", such as {problems[0]}" if problems else "."
        message = f"The pool has {found} successes from {source}{left_out}{example}"
        (log.warning if problems or not found else log.info)(
            "pool", problems=problems, message=message
        )
    await store.history.remove_imported(held - filler.wanted)


class _Filler:
    def __init__(
        self,
        config: Config,
        tasks: Sequence[Task],
        store: Store,
        worker: Worker[Request],
        held: set[str],
    ) -> None:
        self.wanted: set[str] = set()
        self._config, self._store, self._worker, self._held = config, store, worker, held
        self._task_ids = {task.id for task in tasks}
        self._counts, self._problems = Counter[str](), list[str]()

    def take_report(self) -> tuple[Counter[str], list[str]]:
        """How many were left out for each reason, or taken (""), and why some are unreadable."""
        counts, problems = self._counts, self._problems
        self._counts, self._problems = Counter(), []
        if problems:
            counts["cannot be read"] = len(problems)
        return counts, problems

    async def take_run(self, reader: Reader) -> None:
        settings = await reader.settings()
        for section, name in _MEANING_OF_REPLIES if settings else ():
            if (theirs := settings[section][name]) != getattr(getattr(self._config, section), name):
                raise ConfigError(
                    f"{reader.folder.path}: this run's replies are for {section}.{name} = "
                    f"{theirs!r}. Use that, or take the run out of data.pool_from."
                )
        for episode_id, task_id in await reader.successes():
            if key := self._key_if_new(episode_id, task_id):
                episode = await reader.episode(episode_id)
                turns = [(step.prompt, step.reply) for step in episode.steps]
                try:
                    await runtime().on_disk(partial(self._copy_images, reader.folder, turns))
                except FileNotFoundError as error:
                    # That run may be live, and have pruned it just now.
                    if not (episode := await reader.episode(episode_id)).pruned:
                        self._problems.append(f"{error.filename}: is missing. Restore it.")
                        continue
                if episode.pruned:
                    self._counts["were pruned by store.keep_gib"] += 1
                    continue
                source = f"{reader.folder.path}#{episode_id}"
                await self._add(key, task_id, source, episode.reward or SUCCESS, turns)

    async def take_folders(self, source: Path) -> None:
        agent, blobs = create_agent(self._config), self._store.folder
        for folder in await runtime().on_disk(partial(find_folders, source)):
            try:
                outline = await runtime().on_disk(partial(read_outline, folder))
                names = [outline.task_id, f"{outline.domain}/{outline.task_id}"]
                task_id = next((name for name in names if name in self._task_ids), "")
                if outline.is_evaluation:
                    self._counts["are from evaluations"] += 1
                elif outline.reward < SUCCESS:
                    self._counts["are failures"] += 1
                elif key := self._key_if_new(folder.name, task_id):
                    turns = await runtime().on_disk(partial(replay, folder, outline, agent, blobs))
                    await self._add(key, task_id, str(folder), outline.reward, turns)
            except ConfigError as error:
                self._problems.append(str(error))

    def _key_if_new(self, name: str, task_id: str) -> str | None:
        """A change to how prompts are made gives another key."""
        if task_id not in self._task_ids:
            self._counts["are of tasks that are not trained on"] += 1
            return None
        recipe = msgspec.json.encode([name, self._config.agent, self._config.image_settings])
        if (key := hashlib.sha256(recipe).hexdigest()[:32]) not in self._held:
            return key
        self._count(key)
        return None

    async def _add(self, key: str, task_id: str, source: str, reward: float, turns: Turns) -> None:
        if self._config.agent.kind == "uitars":
            turns = [(prompt, with_box_markers(reply)) for prompt, reply in turns]
        answer = await self._worker.call(Tokenize(turns), Tokenized, timeout=_TOKENIZE_TIMEOUT)
        if answer.problem:
            return self._problems.append(f"{source}: {answer.problem}.")
        await self._store.history.add_imported(key, task_id, source, reward, answer.samples)
        self._count(key)

    def _count(self, key: str) -> None:
        self._counts[""] += 1
        self.wanted.add(key)

    def _copy_images(self, origin: RunFolder, turns: Turns) -> None:
        for image in {image for prompt, _ in turns for image in images_in(prompt)}:
            self._store.folder.save_image(origin.image_path(image.sha256).read_bytes())
