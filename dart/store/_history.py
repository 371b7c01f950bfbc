"""How training episodes went of late, and the successes that can be trained on again."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import anyio
import msgspec
from sqlalchemy import Connection, Row

from dart.algorithm import EpisodeResult
from dart.records import SUCCESS, Episode, Sample
from dart.store import _statements as sql
from dart.store._database import Database
from dart.store._rows import RunRows, task_hash
from dart.store._tables import episodes, pool

_RESULTS_AT_ONCE = 5000


@dataclass(frozen=True)
class Imported:
    """A success from outside the run, tokenised for its model."""

    reward: float
    samples: list[Sample]


class History:
    """What task choice and the experience pool ask about past training episodes."""

    def __init__(self, database: Database, rows: RunRows) -> None:
        self._database = database
        self._rows = rows
        self.since = 0.0
        """Episodes that began before this time had other settings, and are left out."""
        self.success_at = SUCCESS
        """An imported episode with a lower reward is not offered."""
        self.lent: set[str] = set()
        """Successes in the update under way, which newer ones may since have displaced."""
        self.lending = anyio.Lock()
        """Held while a success is chosen, and while episodes are pruned."""

    async def recent(self, count: int, task_id: str | None = None) -> list[EpisodeResult]:
        """The last results of one task, or of all, with the newest first."""
        query = sql.RECENT if task_id is None else sql.RECENT_OF_TASK
        values = {"count": count, "task": task_hash(task_id or ""), "since": self.since}
        return await self._database.transact(
            lambda db: [EpisodeResult(*row) for row in self._rows.run(db, query, **values)]
        )

    async def each_result(self, visit: Callable[[str, EpisodeResult], None]) -> None:
        """Give `visit` the task id and result of every scored training episode, oldest first."""

        def read_page(db: Connection, time: float, id: str) -> Sequence[Row[*tuple[Any, ...]]]:
            page = self._rows.run(db, sql.RESULTS_AFTER, time=time, key=id, count=_RESULTS_AT_ONCE)
            return page.all()

        read = partial(read_page, time=self.since, id="")
        while rows := await self._database.transact(read):
            for row in rows:
                visit(row.task_id, EpisodeResult(row.reward, row.length, row.group_id))
            read = partial(read_page, time=rows[-1].started_at, id=rows[-1].id)

    async def successes(self, task_id: str) -> list[str]:
        """The ids of the task's newest successes, and of all that were imported."""
        queries = (sql.NEWEST_SUCCESSES, sql.IMPORTED_SUCCESSES)
        values = {"task": task_hash(task_id), "since": self.since, "success_at": self.success_at}
        return await self._database.transact(
            lambda db: [id for query in queries for (id,) in self._rows.run(db, query, **values)]
        )

    async def borrow(self, task_id: str, choose: Callable[[list[str]], str]) -> str | None:
        """The id of one of `successes`, if any. It is safe from pruning until it leaves `lent`."""
        async with self.lending:
            offers = await self.successes(task_id)
            if not offers:
                return None
            chosen = choose(offers)
            self.lent.add(chosen)
        return chosen

    async def peek(
        self, task_id: str, choose: Callable[[list[str]], str], *, with_steps: bool
    ) -> Episode | Imported | None:
        """The success that `borrow` would give now, without keeping it from being pruned later."""
        async with self.lending:
            offers = await self.successes(task_id)
            return await self.success(choose(offers), with_steps=with_steps) if offers else None

    async def success(self, id: str, *, with_steps: bool = True) -> Episode | Imported:
        """One of the run's own successes, or an imported one."""
        imported = self._rows.select(pool, pool.c.reward, pool.c.samples).where(pool.c.id == id)
        own = self._rows.select(episodes).where(episodes.c.id == id)

        def work(db: Connection) -> Episode | Imported:
            if row := db.execute(imported).first():
                return Imported(row.reward, msgspec.msgpack.decode(row.samples, type=list[Sample]))
            return self._rows.load_episodes(db, own, with_steps=with_steps)[0]

        return await self._database.transact(work)

    async def imported_ids(self) -> set[str]:
        """The ids of all imported successes."""
        query = self._rows.select(pool, pool.c.id)
        return await self._database.transact(lambda db: set(db.scalars(query)))

    async def add_imported(
        self, id: str, task_id: str, source: str, reward: float, samples: Sequence[Sample]
    ) -> None:
        """Add a success from `source` to the pool."""
        row = {"id": id, "task_hash": task_hash(task_id), "source": source, "reward": reward}
        row["samples"] = msgspec.msgpack.encode(samples)
        await self._database.transact(lambda db: self._rows.insert_new(db, pool, [row]))

    async def remove_imported(self, ids: Collection[str]) -> None:
        """Take imported successes out of the pool."""

        def work(db: Connection) -> None:
            for id in ids:
                db.execute(self._rows.delete(pool, pool.c.id == id))

        await self._database.transact(work)
