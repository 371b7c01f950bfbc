"""Deleting the steps and screenshots of the oldest episodes that nothing needs any more.

Rows go first and files second, so a crash leaves at worst files that the next pass deletes.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from sys import intern

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, false

from dart._support.runtime import runtime
from dart.records import Image, Message
from dart.store import _statements as sql
from dart.store._bodies import to_msgpack
from dart.store._database import Database
from dart.store._folder import RunFolder
from dart.store._group_states import NEEDED_WHILE_COLLECTING, PENDING, state_in
from dart.store._history import History
from dart.store._rows import RunRows
from dart.store._tables import SAME_GROUP, SCORED, episodes, groups, pool, steps

_PAGE = 20
"""Episodes in one transaction, so that the run's own never wait long."""


class _Shown(Struct):
    """A step, as far as it names screenshots."""

    prompt: list[Message]
    screenshot: Image | None = None


class _Pooled(Struct):
    images: list[Image] = []


@dataclass(frozen=True, slots=True)
class _Weight:
    size: int
    images: tuple[str, ...]


@dataclass(frozen=True)
class Pruned:
    """The result of one pass: how many episodes it emptied, and the size of what is kept."""

    episodes: int
    bytes_left: int


class Pruner:
    """Frees disk space. A pruned episode keeps its row, so no figure of the run changes."""

    def __init__(
        self, database: Database, rows: RunRows, folder: RunFolder, history: History
    ) -> None:
        self._database = database
        self._rows = rows
        self._folder = folder
        self._history = history
        self._weights: dict[str, _Weight] = {}
        """Of the episodes that are still whole, so that each is read once."""

    async def prune(self, down_to: float, *, training: bool, pooling: bool) -> Pruned:
        """Prune the oldest episodes until `down_to` bytes are left, or only needed ones are.

        Without `training` no learner waits for complete groups. `pooling` keeps successes.
        """
        self._folder.pins.forget_settled()
        sizes = await runtime().on_disk(self._folder.image_sizes)
        ended, needed = await self._database.transact(
            partial(self._survey, training=training, pooling=pooling)
        )
        await self._weigh(ended)
        used = sum(sizes.values()) + sum(weight.size for weight in self._weights.values())
        if used <= down_to:
            return Pruned(0, used)
        users = Counter(image for weight in self._weights.values() for image in weight.images)
        users.update(await self._imported_images())
        used -= await self._delete([image for image in sizes if not users[image]], sizes)
        spare = [id for id in reversed(ended) if id not in needed]
        count = 0
        while spare and used > down_to:
            unnamed: list[str] = []
            async with self._history.lending:
                page: list[str] = []
                while spare and used > down_to and len(page) < _PAGE:
                    id = spare.pop()
                    if id in self._history.lent:
                        continue
                    page.append(id)
                    weight = self._weights[id]
                    users.subtract(weight.images)
                    freed = [image for image in weight.images if not users[image]]
                    unnamed += freed
                    used -= weight.size + sum(sizes.get(image, 0) for image in freed)
                await self._database.transact(partial(self._empty, ids=page))
            await self._delete(unnamed, sizes)
            count += len(page)
        return Pruned(count, used)

    def _survey(self, db: Connection, training: bool, pooling: bool) -> tuple[list[str], set[str]]:
        """The whole episodes that have ended, oldest first, and the ones that must stay.

        One that is not needed now never will be: groups only move on, and successes only age.
        """
        facts = (episodes.c.started_at, episodes.c.id, episodes.c.outcome, episodes.c.task_hash)
        whole = self._rows.select(episodes, *facts).where(episodes.c.pruned == false())
        rows = db.execute(sql.using(whole, episodes, "pruned")).all()
        states = PENDING if training else NEEDED_WHILE_COLLECTING
        untrained = (
            self._rows.select(groups, episodes.c.id)
            .join(episodes, SAME_GROUP)
            .where(groups.c.split == "train", state_in(states), SCORED)
        )
        needed = set(db.scalars(sql.using(untrained, episodes, "group")))
        for task in {row.task_hash for row in rows} if pooling else ():
            newest = self._rows.run(db, sql.NEWEST_SUCCESSES, task=task, since=self._history.since)
            needed.update(newest.scalars())
        ended = [id for _, id, outcome, _ in sorted(map(tuple, rows)) if outcome != "running"]
        return ended, needed

    async def _weigh(self, ids: Sequence[str]) -> None:
        self._weights = {id: self._weights[id] for id in ids if id in self._weights}
        new = [id for id in ids if id not in self._weights]
        for start in range(0, len(new), _PAGE):
            read = partial(self._read_weights, ids=new[start : start + _PAGE])
            self._weights |= await self._database.transact(read)

    def _read_weights(self, db: Connection, ids: Sequence[str]) -> dict[str, _Weight]:
        sizes = Counter[str]()
        shown = {id: set[str]() for id in ids}
        for id, body in self._rows.run(db, sql.STEP_BODIES, ids=ids):
            step = msgspec.msgpack.decode(to_msgpack(body), type=_Shown)
            parts = [step.screenshot, *(part for said in step.prompt for part in said.parts)]
            shown[id].update(intern(part.sha256) for part in parts if isinstance(part, Image))
            sizes[id] += len(body)
        return {id: _Weight(sizes[id], tuple(shown[id])) for id in ids}

    async def _imported_images(self) -> set[str]:
        def read(db: Connection, id: str) -> Iterable[str]:
            body = db.scalar(self._rows.select(pool, pool.c.samples).where(pool.c.id == id))
            samples = msgspec.msgpack.decode(body, type=list[_Pooled]) if body else []
            return [image.sha256 for sample in samples for image in sample.images]

        images: set[str] = set()
        for id in await self._history.imported_ids():
            images.update(await self._database.transact(partial(read, id=id)))
        return images

    def _empty(self, db: Connection, ids: Collection[str]) -> None:
        """Steps keep their times. They are written anew, since SQLite leaves shrunk rows' room."""
        theirs = steps.c.episode_id.in_(ids)
        light = self._rows.select(steps, *(column for column in steps.c if column.name != "body"))
        emptied = [{**row, "body": b""} for row in db.execute(light.where(theirs)).mappings()]
        db.execute(self._rows.delete(steps, theirs))
        self._rows.insert_new(db, steps, emptied)
        for id in ids:
            self._rows.run(db, sql.UPDATE_EPISODE, key=id, pruned=True, won_at=None)

    async def _delete(self, images: Sequence[str], sizes: dict[str, int]) -> int:
        """Gives their size. Those of running episodes stay, and count once those have ended."""
        paths = [self._folder.image_path(image) for image in images]
        await runtime().on_disk(partial(self._folder.pins.delete_unless_saved, paths))
        return sum(sizes.get(image, 0) for image in images)
