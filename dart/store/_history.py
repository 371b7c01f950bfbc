"""How training episodes went of late, and the successes that can be trained on again."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import anyio
import msgspec
from sqlalchemy import Connection

from dart.records import Episode, Sample
from dart.store import _statements as sql
from dart.store._database import Database
from dart.store._rows import RunRows, task_hash
from dart.store._tables import episodes, pool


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
        self.lent: set[str] = set()
        """Successes in the update under way, which newer ones may since have displaced."""
        self.lending = anyio.Lock()

    async def recent(self, count: int, task_id: str | None = None) -> list[Played]:
        """The newest first."""
        query = sql.RECENT if task_id is None else sql.RECENT_OF_TASK
        values = {"count": count, "task": task_hash(task_id or "")}
        return await self._database.transact(
            lambda db: [Played(*row) for row in self._rows.run(db, query, **values)]
        )

    async def successes(self, task_id: str) -> list[str]:
        """The ids of the task's newest successes, and of all that were imported."""
        queries, task = (sql.NEWEST_SUCCESSES, sql.IMPORTED_SUCCESSES), task_hash(task_id)
        return await self._database.transact(
            lambda db: [id for query in queries for (id,) in self._rows.run(db, query, task=task)]
        )

    async def borrow(self, task_id: str, choose: Callable[[list[str]], str]) -> str | None:
        """One of `successes`, if any. It is safe from pruning until it leaves `lent`."""
        async with self.lending:
            if not (offers := await self.successes(task_id)):
                return None
            self.lent.add(chosen := choose(offers))
        return chosen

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
