"""How training episodes went of late, and the successes that can be trained on again."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection

from dart.records import SUCCESS, Episode, Sample
from dart.store._database import Database
from dart.store._rows import Query, RunRows, task_hash
from dart.store._tables import episodes, pool

_OWN_SUCCESSES = 8


@dataclass(frozen=True)
class Played:
    reward: float
    steps: int


@dataclass(frozen=True)
class Imported:
    """A success from outside the run, tokenised for its model."""

    reward: float
    samples: list[Sample]


class History:
    def __init__(self, database: Database, rows: RunRows) -> None:
        self._database = database
        self._rows = rows

    async def recent(self, count: int, task_id: str | None = None) -> list[Played]:
        """The newest first."""
        query = self._newest(task_id, episodes.c.reward, episodes.c.length).limit(count)
        return await self._database.transact(lambda db: [Played(*row) for row in db.execute(query)])

    async def successes(self, task_id: str) -> list[str]:
        """The ids of the task's newest successes, and of all that were imported."""
        own = self._newest(task_id, episodes.c.id).where(episodes.c.reward >= SUCCESS)
        imported = self._rows.select(pool, pool.c.id).where(pool.c.task_hash == task_hash(task_id))
        queries = (own.limit(_OWN_SUCCESSES), imported.order_by(pool.c.id))
        return await self._database.transact(lambda db: [i for q in queries for i in db.scalars(q)])

    async def success(self, id: str) -> Episode | Imported:
        imported = self._rows.select(pool, pool.c.reward, pool.c.samples).where(pool.c.id == id)
        own = self._rows.select(episodes).where(episodes.c.id == id)

        def work(db: Connection) -> Episode | Imported:
            if row := db.execute(imported).first():
                return Imported(row.reward, msgspec.msgpack.decode(row.samples, type=list[Sample]))
            return self._rows.load_episodes(db, own)[0]

        return await self._database.transact(work)

    async def imported_ids(self) -> set[str]:
        query = self._rows.select(pool, pool.c.id)
        return await self._database.transact(lambda db: set(db.scalars(query)))

    async def add_imported(
        self, id: str, task_id: str, source: str, reward: float, samples: Sequence[Sample]
    ) -> None:
        row = {"id": id, "task_hash": task_hash(task_id), "source": source, "reward": reward}
        row["samples"] = msgspec.msgpack.encode(samples)
        await self._database.transact(lambda db: self._rows.insert_new(db, pool, [row]))

    async def remove_imported(self, ids: Collection[str]) -> None:
        def work(db: Connection) -> None:
            for id in ids:
                db.execute(self._rows.delete(pool, pool.c.id == id))

        await self._database.transact(work)

    def _newest(self, task_id: str | None, *columns: object) -> Query:
        query = (
            self._rows.select(episodes, *columns)
            .where(episodes.c.split == "train", episodes.c.outcome == "scored")
            .order_by(episodes.c.started_at.desc())
        )
        return query if task_id is None else query.where(episodes.c.task_hash == task_hash(task_id))
