"""DART-GUI's trajectories, as its rollouter writes them and as its site has them."""

import hashlib
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import anyio.to_thread
from msgspec import Struct
from msgspec.structs import replace

from dart._support.images import png_size
from dart._support.means import Rewards
from dart.actors import Fault, describe
from dart.agents.uitars import read_actions
from dart.config import ConfigError, PolicyConfig
from dart.learn import unsampled_step
from dart.records import SUCCESS, Action, Counts, Episode, Image, Step, Summary, Task
from dart.report.viewer._causes import cause_of
from dart.report.viewer._source import Contents, NotFound, Page, as_utf8, within
from dart.store import BRIEF, Attempt, GroupRecord, Member, Times
from dart.store.trajectories import (
    MESSAGES,
    Outline,
    image_file,
    read_exchanges,
    read_json,
    read_outline,
    read_png,
)

MAX_DEPTH = 4
"""How many levels down a folder is searched."""
_INDEX = "trajectories.json"
_MAX_NOTES = 10
_SCREEN = 1920, 1080
_MAX_PIXELS = PolicyConfig(model="any").max_pixels
_ERROR = describe(Fault("DART-GUI stored an error as a negative reward", boundary="recording"))


class _Listed(Struct):
    id: str
    task_id: str
    instruction: str
    reward: str | float | None = None


@dataclass(frozen=True)
class _Recording:
    images: Path
    messages: Path
    outline: Outline


def holds_trajectories(files: Sequence[str]) -> bool:
    """Whether a folder with these files is a trajectory, or lists some."""
    return MESSAGES in files or _INDEX in files


class Recordings:
    """The trajectories under one folder, as they are when the viewer starts."""

    def __init__(self, root: Path, max_pixels: int | None = None) -> None:
        """`max_pixels` is what the model's points refer to, where a folder does not say."""
        self._root = root
        self._max_pixels = max_pixels or _MAX_PIXELS
        self._found: dict[str, _Recording] = {}
        self._images: dict[str, Path] = {}
        self._notes: list[str] = []
        self._attempts_read: list[Attempt] = []

    def may_have_changed(self) -> bool:
        return False

    async def read(self) -> Contents:
        attempts = await anyio.to_thread.run_sync(lambda: [*self._attempts()])
        if not attempts:
            nothing = (
                f"{self._root}: holds no run or trajectory. Give the folder that run.dir names."
            )
            raise ConfigError(*self._notes[:_MAX_NOTES] or [nothing])
        rewards = [one.reward for one in attempts if one.reward is not None]
        wins = [reward >= SUCCESS for reward in rewards]
        summary = Summary(
            state="finished",
            model="DART-GUI trajectories",
            episodes=Counts(len(wins), len(attempts) - len(wins)),
            success_rate=sum(wins) / len(wins) if wins else None,
            mean_reward=Rewards.of(rewards).mean if rewards else None,
            rewards_are_binary=set(rewards) <= {0, 1},
        )
        notes = [f"Left out {as_utf8(note)}" for note in self._notes[:_MAX_NOTES]]
        if (more := len(self._notes) - _MAX_NOTES) > 0:
            notes.append(f"{more} more were left out.")
        attempts.sort(key=lambda one: one.started_at)
        causes = {cause_of(_ERROR): _ERROR}
        instructions = {one.task_id: one.instruction for one in attempts}
        self._attempts_read = attempts
        return Contents(
            summary, attempts, causes, 0, is_run=False, notes=notes, instructions=instructions
        )

    def current_outage(self) -> None:
        return None

    async def episode(self, id: str) -> Episode | None:
        if (found := self._found.get(id)) is None:
            return None
        if not within(found.messages, self._root):
            raise NotFound(f"{found.messages} is gone.")
        episode = _to_episode(id, found)
        episode.steps = await anyio.to_thread.run_sync(self._steps, found)
        return episode

    async def group_and_task(self, episode: Episode) -> tuple[GroupRecord, Task | None]:
        """The folders name no groups, so the trajectories of one task stand for one."""
        alike = (one for one in self._attempts_read if one.task_id == episode.task_id)
        return GroupRecord(
            [Member(one.id, one.outcome, one.reward, one.steps) for one in alike]
        ), None

    def placement(self, episode: Episode, contents: Contents) -> Page:
        outline = self._found[episode.id].outline
        assumed = self._max_pixels if outline.actions is None else None
        return {"off_screen": outline.off_screen, "assumed_max_pixels": assumed}

    async def replies(self, ids: Sequence[str]) -> Mapping[str, Sequence[str]]:
        def of(id: str) -> list[str]:
            exchanges, _ = read_exchanges(self._inside(self._found[id].messages))
            return [reply for _, reply in exchanges]

        return await anyio.to_thread.run_sync(lambda: {id: of(id) for id in ids})

    async def times(self, ids: Sequence[str]) -> Mapping[str, Times]:
        return {}

    def image_path(self, name: str) -> Path | None:
        return within(self._images[name], self._root) if name in self._images else None

    def _attempts(self) -> Iterator[Attempt]:
        for found in self._recordings():
            try:
                length = len(read_exchanges(self._inside(found.messages))[0])
            except ConfigError as error:
                self._notes.append(str(error))
                continue
            self._found[id := self._name(found.messages)] = found
            one = _to_episode(id, found)
            facts = one.task_id, one.group_id, 0, one.split, one.outcome, one.reward, None, length
            cause = cause_of(one.fault) if one.fault else None
            instruction = one.instruction[:BRIEF]
            yield Attempt(id, *facts, one.started_at, one.started_at, instruction, cause=cause)

    def _recordings(self) -> Iterator[_Recording]:
        for name, folders, files in os.walk(self._root):
            folder = Path(name)
            deeper = MESSAGES not in files and len(folder.relative_to(self._root).parts) < MAX_DEPTH
            folders[:] = sorted(one for one in folders if deeper and not one.startswith("."))
            try:
                if MESSAGES in files:
                    self._inside(folder / "task_config.json"), self._inside(folder / "reward.txt")
                    yield _Recording(folder, folder / MESSAGES, read_outline(folder))
                elif _INDEX in files:
                    yield from _listed(self._inside(folder / _INDEX), self._notes)
            except ConfigError as error:
                self._notes.append(str(error))

    def _steps(self, found: _Recording) -> list[Step]:
        """The screen after the last action is shown as one more."""
        exchanges, last = read_exchanges(found.messages)
        sent = iter(found.outline.actions or [])
        steps = [self._step(found, image, reply, next(sent, None)) for image, reply in exchanges]
        if last:
            steps.append(replace(self._step(found, last, "", []), finish_reason="last screen"))
        return steps

    def _step(self, found: _Recording, image: str, reply: str, sent: list[Action] | None) -> Step:
        """Where a screenshot is missing, the action is drawn on an empty screen of OSWorld's."""
        name = ""
        size = _SCREEN
        with suppress(ConfigError):
            path = self._inside(image_file(found.images, image))
            size = png_size(read_png(found.images, image)) or size
            self._images[name := self._name(path)] = path
        actions = sent or []
        if sent is None:
            with suppress(ValueError):  # no model could have seen an image of this shape
                actions = read_actions(reply, size, self._max_pixels)
        return replace(unsampled_step([], reply), screenshot=Image(name, *size), actions=actions)

    def _inside(self, path: Path) -> Path:
        if not within(path, self._root):
            raise ConfigError(f"{path}: is no file within {self._root}. Restore it.")
        return path

    def _name(self, path: Path) -> str:
        return hashlib.sha256(os.fsencode(path.relative_to(self._root))).hexdigest()[:32]


def _listed(index: Path, notes: list[str]) -> Iterator[_Recording]:
    for one in read_json(index, list[_Listed]):
        reward = math.nan
        with suppress(ValueError):
            reward = float(str(one.reward))
        if not (math.isfinite(reward) and re.fullmatch(r"\w[\w.-]{0,200}", one.id)):
            notes.append(f"{index}: {one.id[:80]!r} has no plain id or no reward. Correct it.")
            continue
        outline = Outline(one.task_id, "", one.instruction, reward, is_evaluation=False)
        yield _Recording(index.parent / one.id, index.parent / f"{one.id}.json", outline)


def _to_episode(id: str, found: _Recording) -> Episode:
    outline = found.outline
    stamp = re.search(r"[-_]([0-9]{10})$", found.images.name)
    failed = outline.reward < 0
    return Episode(
        id=id,
        task_id=outline.task_id,
        split="eval" if outline.is_evaluation else "train",
        group_id=outline.task_id,
        member=0,
        seed=0,
        started_at=int(stamp[1]) if stamp else 0,
        instruction=outline.instruction,
        outcome="fault" if failed else "scored",
        reward=None if failed else outline.reward,
        fault=_ERROR if failed else None,
    )
