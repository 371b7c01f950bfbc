"""What a live run writes, and what its scheduler and learner ask of each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from sqlalchemy import Connection, func

from dart._world import world
from dart.actors import ErrorDict, Signal
from dart.records import Episode, Group, GroupState, Incident, RunState, Task, Version
from dart.store._database import Database, Work
from dart.store._folder import RunFolder
from dart.store._history import History
from dart.store._results import Results
from dart.store._rows import RunRows, task_hash, to_json, to_record
from dart.store._tables import SAME_GROUP, episodes, groups, incidents, runs, tasks, versions

_ROWS_AT_ONCE = 500
_TASK = msgspec.json.Encoder(enc_hook=str)


@dataclass(frozen=True)
class Backlog:
    version: int
    """The learner's newest, which may not be published yet."""
    pending: int
    """Training groups that are under way, or waiting for the learner."""
    draining: bool
    """No more groups will come, so a partial batch should be trained."""


@dataclass
class GroupProgress:
    group: Group
    state: GroupState
    scored: set[int] = field(default_factory=set)
    """Filled in only for groups that are open or set aside."""


@dataclass(frozen=True)
class Waiting:
    """A training group, by its scored episodes."""

    id: str
    task_id: str
    scored: int
    lowest_reward: float
    highest_reward: float
    oldest_version: int


class Store:
    def __init__(self, database: Database, folder: RunFolder, run_id: str) -> None:
        self.folder = folder
        self.changes = Signal()
        """Notified when a group changes state, a version is added or draining begins."""
        self._database = database
        self._rows = RunRows(run_id)
        self.history = History(database, self._rows)

    async def begin(self, settings: dict[str, Any]) -> None:
        """Start or resume. Episodes that a crash cut off count as cancelled."""
        row = {"state": "running", "draining": False, "settings": to_json(settings), "error": None}

        def work(connection: Connection) -> None:
            self._rows.insert_new(connection, runs, [row])
            connection.execute(self._rows.update(runs).values(row))
            self._cancel_running(connection)

        await self._database.transact(work)

    async def end(self, state: RunState, error: ErrorDict | None = None) -> None:
        def work(connection: Connection) -> None:
            connection.execute(self._rows.update(runs).values(state=state, error=to_json(error)))
            self._cancel_running(connection)

        await self._database.transact(work)

    async def add_incident(self, incident: Incident) -> None:
        row = {**msgspec.structs.asdict(incident), "error": to_json(incident.error)}
        row["id"] = world().new_id()
        await self._database.transact(lambda db: self._rows.insert_new(db, incidents, [row]))

    async def set_tasks(self, listed: Sequence[Task]) -> None:
        """Every task gets a fresh chance. One that is no longer listed keeps its definition."""
        rows = [
            {
                "id_hash": task_hash(task.id),
                "id": task.id,
                "body": _TASK.encode(task),
                "tags": to_json(task.tags),
                "set_aside": task.unsupported or None,
            }
            for task in listed
        ]

        def work(connection: Connection) -> None:
            connection.execute(self._rows.update(tasks).values(set_aside=None))
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = rows[start : start + _ROWS_AT_ONCE]
                keys = [row["id_hash"] for row in some]
                connection.execute(self._rows.delete(tasks, tasks.c.id_hash.in_(keys)))
                self._rows.insert_new(connection, tasks, some)

        await self._database.transact(work)

    async def set_task_aside(self, task_id: str, reason: str) -> None:
        marking = self._rows.update(tasks, tasks.c.id_hash == task_hash(task_id))
        await self._database.transact(lambda db: db.execute(marking.values(set_aside=reason)))

    async def add_groups(self, new: Sequence[Group]) -> None:
        rows = [{**msgspec.structs.asdict(group), "state": "open"} for group in new]
        await self._database.transact(lambda db: self._rows.insert_new(db, groups, rows))

    async def save_episode(self, episode: Episode) -> None:
        """Call it at the start and at the end. An outcome, once saved, never changes."""
        await self._database.transact(lambda db: self._rows.save_episode(db, episode))

    async def mark_groups(
        self, ids: Collection[str], state: GroupState, unused: Mapping[str, str] = {}
    ) -> None:
        def work(connection: Connection) -> None:
            connection.execute(self._rows.update(groups, groups.c.id.in_(ids)).values(state=state))
            self._mark_unused(connection, unused)

        if ids:
            await self._change(work)

    async def start_draining(self) -> None:
        await self._change(lambda db: db.execute(self._rows.update(runs).values(draining=True)))

    async def add_version(
        self,
        version: Version,
        trained: Collection[str],
        unused: Mapping[str, str] = {},
        pooled: Mapping[str, str] = {},
    ) -> None:
        """The version and the groups that it consumed commit together.

        `unused` has the reason for each episode left out, and `pooled` what was added to a group.
        """
        row = {**msgspec.structs.asdict(version), "metrics": to_json(version.metrics)}
        consumed = self._rows.update(groups, groups.c.id.in_(trained))

        def work(connection: Connection) -> None:
            self._rows.insert_new(connection, versions, [row])
            connection.execute(consumed.values(state="trained", trained_version=version.number))
            self._mark_unused(connection, unused)
            for group_id, added in pooled.items():
                helped = self._rows.update(groups, groups.c.id == group_id)
                connection.execute(helped.values(pool_episode=added))

        await self._change(work)

    async def version(self, number: int) -> Version:
        wanted = versions.c.number == number
        return (await self._database.transact(lambda db: self._rows.load_versions(db, wanted)))[0]

    async def backlog(self) -> Backlog:
        newest = self._rows.select(versions, func.max(versions.c.number))
        pending = self._rows.select(groups, func.count()).where(
            groups.c.split == "train", groups.c.state.in_(["open", "complete", "ready"])
        )
        draining = self._rows.select(runs, runs.c.draining)
        return await self._database.transact(
            lambda db: Backlog(
                db.scalar(newest) or 0, db.scalar(pending) or 0, bool(db.scalar(draining))
            )
        )

    async def versions_to_keep(self) -> set[int]:
        return await self._database.transact(Results(self._rows).versions_to_keep)

    async def is_evaluating(self) -> bool:
        query = self._rows.select(groups, func.count())
        query = query.where(groups.c.split == "eval", groups.c.state == "open")
        return bool(await self._database.transact(lambda db: db.scalar(query)))

    async def all_groups(self) -> list[GroupProgress]:
        members = (
            self._rows.select(episodes, episodes.c.group_id, episodes.c.member)
            .join(groups, SAME_GROUP)
            .where(groups.c.state.in_(["open", "set_aside"]), episodes.c.outcome == "scored")
        )

        def work(connection: Connection) -> list[GroupProgress]:
            found = {
                row["id"]: GroupProgress(to_record(row, Group), row["state"])
                for row in connection.execute(self._rows.select(groups)).mappings()
            }
            for group_id, member in connection.execute(members):
                found[group_id].scored.add(member)
            return list(found.values())

        return await self._database.transact(work)

    async def waiting(self, state: GroupState) -> list[Waiting]:
        """The training groups in a state, with the oldest first."""
        oldest, reward = func.min(episodes.c.oldest_version), episodes.c.reward
        facts = (func.min(groups.c.task_id), func.count(), func.min(reward), func.max(reward))
        query = (
            self._rows.select(groups, groups.c.id, *facts, func.coalesce(oldest, 0))
            .join(episodes, SAME_GROUP)
            .where(groups.c.split == "train", groups.c.state == state)
            .where(episodes.c.outcome == "scored")
            .group_by(groups.c.id)
            .order_by(oldest, func.min(episodes.c.started_at))
        )
        rows = await self._database.transact(lambda db: db.execute(query).all())
        return [Waiting(*row) for row in rows]

    async def scored_episodes(self, group_id: str) -> list[Episode]:
        query = (
            self._rows.select(episodes)
            .where(episodes.c.group_id == group_id, episodes.c.outcome == "scored")
            .order_by(episodes.c.member)
        )
        return await self._database.transact(lambda db: self._rows.load_episodes(db, query))

    async def _change(self, work: Work[object]) -> None:
        try:
            await self._database.transact(work)
        finally:
            self.changes.notify()

    def _mark_unused(self, connection: Connection, reasons: Mapping[str, str]) -> None:
        for episode_id, reason in reasons.items():
            marking = self._rows.update(episodes, episodes.c.id == episode_id)
            connection.execute(marking.values(unused=reason))

    def _cancel_running(self, connection: Connection) -> None:
        running = self._rows.update(episodes, episodes.c.outcome == "running")
        connection.execute(running.values(outcome="cancelled"))
