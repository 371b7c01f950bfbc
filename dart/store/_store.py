"""What a live run writes, and what its scheduler and learner ask of each other."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec
from sqlalchemy import Connection, func

from dart._support.rewards import Score
from dart._support.runtime import runtime
from dart.actors import ErrorDict, Signal
from dart.config._fingerprint import eval_baseline
from dart.records import SUCCESS, Episode, Group, GroupState, Incident, RunState, Task, Version
from dart.store import _statements as sql
from dart.store._answers import Advantages, Backlog, GroupProgress, GroupStats, ResumeState
from dart.store._best import BestVersions
from dart.store._database import Database, Work
from dart.store._folder import RunFolder
from dart.store._given_up import count_given_up
from dart.store._group_states import UNFINISHED, Transition, first_row, locked_state, state_in
from dart.store._history import History
from dart.store._periods import StoredPeriod, settings_since, stored_periods
from dart.store._pruning import Pruner
from dart.store._rows import RunRows, score_columns, task_hash, to_json, to_record
from dart.store._successes import mark_successes, read_settings, stored_success_at
from dart.store._tables import (
    SAME_GROUP,
    SCORED,
    episodes,
    groups,
    incidents,
    runs,
    tasks,
    versions,
)
from dart.store._task_changes import TASK_ENCODER
from dart.store._warmup import PROGRESS, WarmupProgress, load_warmup

_ROWS_AT_ONCE = 500
_UNFINISHED = (groups.c.split.in_(["train", "eval"]), state_in(UNFINISHED))


class Store:
    """The rows and files of one live run."""

    def __init__(self, database: Database, folder: RunFolder, run_id: str) -> None:
        self.folder = folder
        self.changes = Signal()
        """Notified when a group changes state, a version is added or draining begins."""
        self.periods: list[StoredPeriod] = []
        """The stretches between changes of the settings or the tasks. The last is this start's."""
        self.eval_baseline: dict[str, str] = {}
        """What the fingerprints of this run's evaluations need besides the config."""
        self.success_at = SUCCESS
        """The least reward that counts as a success."""
        self.warmup = WarmupProgress()
        self.is_warming_up = False
        """Whether the warm-up has versions left to make. No training group begins until then."""
        self.groups_that_fit: int | None = None
        """How many groups an update takes of late, where `train.update_tokens` decides that."""
        self._database = database
        self._run_id = run_id
        self._rows = RunRows(run_id)
        self.history = History(database, self._rows)
        self.pruner = Pruner(database, self._rows, folder, self.history)
        self._best = BestVersions(database, self._rows)

    async def begin(self, settings: dict[str, Any]) -> None:
        """Start or resume. Episodes that a crash cut off count as cancelled."""
        row = {"state": "running", "draining": False, "settings": to_json(settings), "error": None}
        self.periods = stored_periods(settings)
        self.eval_baseline = eval_baseline(settings)
        self.history.since = settings_since(settings)
        self.success_at = stored_success_at(settings)
        self.history.success_at = self.success_at

        def work(connection: Connection) -> None:
            if stored_success_at(read_settings(connection, self._rows)) != self.success_at:
                mark_successes(connection, self._rows, self.success_at)
            self._rows.insert_new(connection, runs, [row])
            connection.execute(self._rows.update(runs).values(row))
            self._cancel_running(connection)

        await self._database.transact(work)
        self.warmup = await self._database.transact(lambda db: load_warmup(db, self._rows))
        if settings.get("train") and settings.get("warmup") and self.warmup.share < 1:
            self.is_warming_up = (await self.backlog()).version == self.warmup.version

    async def end(self, state: RunState, error: ErrorDict | None = None) -> None:
        """Record how the run ended. Episodes that are still running count as cancelled."""

        def work(connection: Connection) -> None:
            connection.execute(self._rows.update(runs).values(state=state, error=to_json(error)))
            self._cancel_running(connection)

        await self._database.transact(work)

    async def add_incident(self, incident: Incident) -> None:
        """Record a failure after which a part was restarted."""
        row = {**msgspec.structs.asdict(incident), "error": to_json(incident.error)}
        row["id"] = runtime().new_id()
        await self._database.transact(lambda db: self._rows.insert_new(db, incidents, [row]))

    async def set_tasks(self, listed: Sequence[Task]) -> None:
        """Store the tasks, each with a fresh chance. One no longer listed keeps its definition."""
        rows = [
            {
                "id_hash": task_hash(task.id),
                "id": task.id,
                "body": TASK_ENCODER.encode(task),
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
        """Record why a task is not played for the rest of this start."""
        marking = self._rows.update(tasks, tasks.c.id_hash == task_hash(task_id))
        await self._database.transact(lambda db: db.execute(marking.values(set_aside=reason)))

    async def add_groups(self, new: Sequence[Group]) -> None:
        """Store groups as open. One that is stored already keeps its state."""
        rows = [first_row(group) for group in new]
        await self._database.transact(lambda db: self._rows.insert_new(db, groups, rows))
        self._best.note_evaluations(g.eval_version for g in new if g.eval_version is not None)

    async def save_episode(self, episode: Episode) -> None:
        """Save an episode, at its start and at its end. A saved outcome never changes."""
        pins = self.folder.pins
        if episode.outcome == "running":
            pins.hold(episode.id)
        size = await self._database.transact(
            lambda db: self._rows.save_episode(db, episode, self.success_at)
        )
        if episode.outcome != "running":
            pins.release(episode.id)
            pins.note_written(size)

    async def mark_groups(
        self, ids: Collection[str], state: GroupState, unused: Mapping[str, str] = {}
    ) -> None:
        """Move groups to `state`. `unused` has the reason for each episode that was left out."""
        transition = Transition(self._run_id, state, {id: {} for id in ids})

        def work(connection: Connection) -> None:
            transition.apply(connection)
            self._mark_unused(connection, unused)

        if ids:
            await self._change(work)
        if state == "open":  # it may be of an old evaluation
            self._best.forget()

    async def rescore_group(
        self, group_id: str, scores: Mapping[str, Score], state: GroupState
    ) -> None:
        """Give a complete group's scored episodes new scores, by their ids, and move it to `state`.

        Both commit together, and only a complete group is rescored, so none is rescored twice.
        """
        transition = Transition(self._run_id, state, {group_id: {}})
        members = (episodes.c.group_id == group_id, SCORED)
        rescore = sql.UPDATE_EPISODE.where(*members)

        def work(connection: Connection) -> None:
            if locked_state(connection, self._run_id, group_id) == "complete":
                for episode_id, score in scores.items():
                    self._rows.run(connection, rescore, key=episode_id, **score_columns(score))
                mark_successes(connection, self._rows, self.success_at, episodes.c.id.in_(scores))
            transition.apply(connection)

        await self._change(work)

    async def start_draining(self) -> None:
        """Tell the learner that no more groups will come."""
        await self._change(lambda db: db.execute(self._rows.update(runs).values(draining=True)))

    async def add_version(
        self,
        version: Version,
        trained: Collection[str],
        unused: Mapping[str, str] = {},
        pooled: Mapping[str, str] = {},
        advantages: Mapping[str, Advantages] = {},
    ) -> None:
        """The version and the groups that it consumed commit together.

        `unused` has the reason for each episode left out. `pooled` has what was added to a group,
        and `advantages` those of its members, both by the group's id.
        """
        row = {**msgspec.structs.asdict(version), "metrics": to_json(version.metrics)}
        columns = {
            id: {
                "trained_version": version.number,
                "pool_episode": pooled.get(id),
                "advantages": to_json(advantages.get(id) or None),
            }
            for id in trained
        }
        transition = Transition(self._run_id, "trained", columns)

        def work(connection: Connection) -> None:
            self._rows.insert_new(connection, versions, [row])
            transition.apply(connection)
            self._mark_unused(connection, unused)

        await self._change(work)
        if PROGRESS in version.metrics:
            self.warmup = WarmupProgress.of(version.number, version.metrics)
            self.is_warming_up = self.warmup.share < 1

    async def version(self, number: int) -> Version:
        """The record of a trained version."""
        return (await self._database.transact(lambda db: self._rows.load_versions(db, number)))[0]

    async def backlog(self) -> Backlog:
        """The learner's newest version, and how many groups are on their way to it."""
        version, pending, draining = await self._database.transact(
            lambda db: tuple[Any, ...](self._rows.run(db, sql.BACKLOG).one())
        )
        return Backlog(version or 0, pending, bool(draining))

    async def versions_to_keep(self) -> set[int]:
        """The versions whose checkpoints are the best so far, being evaluated, or RL's start."""
        return await self._best.to_keep() | ({self.warmup.version} - {0})

    async def is_evaluating(self) -> bool:
        """Whether any evaluation has a group that is open."""
        return bool(await self._best.under_way())

    async def resume_state(self) -> ResumeState:
        """The groups of earlier starts."""
        training = self._rows.select(groups, groups.c.id).where(groups.c.split == "train")
        exams = self._rows.select(groups, groups.c.exam, groups.c.eval_version).distinct()
        unsupported = self._rows.select(tasks, func.count(tasks.c.set_aside))
        return await self._database.transact(
            lambda db: ResumeState(
                self._load_unfinished(db),
                set(db.scalars(training).all()),
                {(exam, v) for exam, v in db.execute(exams.where(groups.c.eval_version >= 0))},
                count_given_up(db, self._rows).total(),
                db.scalar(unsupported) or 0,
            )
        )

    async def waiting(self, state: GroupState) -> list[GroupStats]:
        """The training groups in a state, with the oldest first."""
        values = {"state": state, "since": self.history.since}
        rows = await self._database.transact(
            lambda db: self._rows.run(db, sql.WAITING, **values).all()
        )
        return [replace(GroupStats(*row), success_at=self.success_at) for row in rows]

    async def scored_episodes(self, group_id: str, *, with_steps: bool = True) -> list[Episode]:
        """A group's scored episodes, in the order of its members."""
        return await self._database.transact(
            lambda db: self._rows.load_episodes(
                db, sql.SCORED_MEMBERS, with_steps=with_steps, group=group_id
            )
        )

    def _load_unfinished(self, db: Connection) -> list[GroupProgress]:
        found = {
            row["id"]: GroupProgress(to_record(row, Group), row["state"])
            for row in db.execute(self._rows.select(groups).where(*_UNFINISHED)).mappings()
        }
        members = self._rows.select(groups, groups.c.id, episodes.c.member, episodes.c.started_at)
        members = members.join(episodes, SAME_GROUP).where(*_UNFINISHED, SCORED)
        for group_id, member, started_at in db.execute(members):
            found[group_id].is_outdated |= started_at < self.history.since
            found[group_id].scored.add(member)
        return [found[id] for id in sorted(found)]

    async def _change(self, work: Work[object]) -> None:
        try:
            await self._database.transact(work)
        finally:
            self.changes.notify()

    def _mark_unused(self, connection: Connection, reasons: Mapping[str, str]) -> None:
        for episode_id, reason in reasons.items():
            self._rows.run(connection, sql.UPDATE_EPISODE, key=episode_id, unused=reason)

    def _cancel_running(self, connection: Connection) -> None:
        running = self._rows.update(episodes, episodes.c.outcome == "running")
        connection.execute(running.values(outcome="cancelled"))
