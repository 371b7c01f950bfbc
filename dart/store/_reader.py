"""Questions about a run, live or over."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection, case, func

from dart.records import (
    SUCCESS,
    Counts,
    Episode,
    Evaluation,
    Incident,
    Rate,
    Summary,
    Task,
    Version,
)
from dart.store._database import Database
from dart.store._fates import read_totals, to_fates
from dart.store._folder import Manifest, RunFolder
from dart.store._given_up import count_given_up, read_set_aside
from dart.store._listing import Listing
from dart.store._periods import read_periods, settings_since
from dart.store._results import Results, Trial, best_version, compare, to_evaluation
from dart.store._rows import RunRows, error_from_json
from dart.store._tables import SAME_GROUP, episodes, groups, incidents, runs, steps, tasks, versions
from dart.store._task_changes import redefined_tasks

_STEPS_PER_PAGE = 50
"""A step with a long prompt takes half a megabyte once it is decoded."""
_RECENT_INCIDENTS = 20
_SUCCESSES = func.count(case((episodes.c.reward >= SUCCESS, 1)))


@dataclass(frozen=True)
class Span:
    """One model call."""

    split: str
    started_at: float
    ended_at: float
    staleness: int | None
    """How many versions it lay behind the weights that it updated, if it was trained on."""


class Reader:
    """With no database, the run never reached its store, and has only its manifest."""

    def __init__(self, database: Database | None, folder: RunFolder, manifest: Manifest) -> None:
        self.folder = folder
        self._database = database
        self._manifest = manifest
        self._rows = RunRows(manifest.id)
        self._results = Results(self._rows)
        self.listing = Listing(database, self._rows)

    async def settings(self) -> dict[str, Any]:
        """Those of the latest start, without secrets."""
        query = self._rows.select(runs, runs.c.settings)
        text = self._database and await self._database.transact(lambda db: db.scalar(query))
        return msgspec.json.decode(text or "{}", type=dict[str, Any])

    async def summary(self) -> Summary:
        live = self.folder.is_live()
        summary = Summary(state="running", model=self._manifest.model, episodes=Counts())
        if self._database:
            summary = await self._database.transact(self._summarize)
        if live or self.folder.is_live():
            return summary
        summary.episodes.cancelled += summary.episodes.running
        summary.episodes.running = 0
        if self._manifest.error:
            return msgspec.structs.replace(summary, state="failed", error=self._manifest.error)
        if summary.state == "running":
            return msgspec.structs.replace(summary, state="crashed")
        return summary

    async def counts(self) -> Counts:
        """Cheaper than `summary`, for a run that has just been opened."""
        return await self._database.transact(self._counts) if self._database else Counts()

    async def extent(self) -> tuple[bool, int]:
        """Whether any episode is scored, and the newest version."""
        assert self._database
        scored = self._rows.select(episodes, episodes.c.id).where(episodes.c.outcome == "scored")
        return await self._database.transact(
            lambda db: (db.scalar(scored.limit(1)) is not None, self._newest_version(db))
        )

    async def versions(self, after: int = 0) -> Sequence[Version]:
        load = partial(self._rows.load_versions, after=after)
        return await self._database.transact(load) if self._database else []

    async def tasks(self) -> dict[str, Task]:
        query = self._rows.select(tasks, tasks.c.id, tasks.c.body)
        rows = (
            await self._database.transact(lambda db: db.execute(query).all())
            if self._database
            else []
        )
        return {task_id: msgspec.json.decode(body, type=Task) for task_id, body in rows}

    async def trials(self, exam: str) -> dict[int, list[Trial]]:
        load = partial(self._results.trials, exam=exam)
        return await self._database.transact(load) if self._database else {}

    async def set_aside(self, exam: str) -> dict[str, str]:
        """The tasks that one evaluation did not play in full, each with the reason."""
        if not self._database:
            return {}
        return await self._database.transact(
            lambda db: read_set_aside(db, self._rows, count_given_up(db, self._rows, exam))
        )

    async def redefined_tasks(self, listed: Sequence[Task], folder: Path) -> list[str]:
        """The ids of those tasks of a run in `folder` that this run played as something else."""
        settings = await self.settings()
        if not (self._database and settings):
            return []
        stored_in = Path(settings["run"]["dir"])
        return await self._database.transact(
            lambda db: redefined_tasks(db, self._rows, listed, stored_in, folder)
        )

    async def latest_exam(self) -> str | None:
        """The fingerprint of the evaluations that `summary` shows."""
        return await self._database.transact(self._results.latest_exam) if self._database else None

    async def evaluations(self, exam: str | None) -> list[Evaluation]:
        """Those with one fingerprint, by version."""
        trials = await self.trials(exam) if exam else {}
        return [found for pair in trials.items() if (found := to_evaluation(*pair))]

    async def trained_tasks(self) -> set[str]:
        query = self._rows.select(groups, groups.c.task_id).distinct()
        query = query.where(groups.c.split == "train", groups.c.state == "trained")
        if not self._database:
            return set()
        return await self._database.transact(lambda db: set(db.scalars(query)))

    async def successes(self) -> list[tuple[str, str]]:
        """The id and the task of each training episode that succeeded under the last settings."""
        since = settings_since(await self.settings())
        query = self._rows.select(episodes, episodes.c.id, episodes.c.task_id)
        won = query.where(episodes.c.split == "train", episodes.c.reward >= SUCCESS)
        won = won.where(episodes.c.started_at >= since)
        if not self._database:
            return []
        return await self._database.transact(lambda db: [(a, b) for a, b in db.execute(won)])

    async def episode(self, id: str) -> Episode:
        assert self._database
        query = self._rows.select(episodes).where(episodes.c.id == id)
        return (await self._database.transact(partial(self._rows.load_episodes, query=query)))[0]

    async def spans(self) -> list[Span]:
        staleness = groups.c.trained_version - 1 - steps.c.policy_version
        of_episode = (steps.c.run_id == episodes.c.run_id) & (steps.c.episode_id == episodes.c.id)
        trained = case(((episodes.c.outcome == "scored") & episodes.c.unused.is_(None), staleness))
        query = (
            self._rows.select(steps, groups.c.split, steps.c.started_at, steps.c.ended_at, trained)
            .join(episodes, of_episode)
            .join(groups, SAME_GROUP)
        )
        if not self._database:
            return []
        return await self._database.transact(lambda db: [Span(*row) for row in db.execute(query)])

    async def each_episode(self, visit: Callable[[Episode], None], newest: int = 0) -> None:
        """In the order they started, with few in memory at once. All of them, or the `newest`."""
        if not self._database:
            return
        live = self.folder.is_live()
        order = (episodes.c.started_at, episodes.c.id)
        listing = self._rows.select(episodes, episodes.c.id, episodes.c.length).order_by(*order)
        listed = await self._database.transact(lambda db: db.execute(listing).all()[-newest:])
        for ids in _pages(listed):
            page = self._rows.select(episodes).where(episodes.c.id.in_(ids))
            load = partial(self._rows.load_episodes, query=page.order_by(*order))
            for episode in await self._database.transact(load):
                if episode.outcome == "running" and not live:
                    episode.outcome = "cancelled"
                visit(episode)

    def _counts(self, db: Connection) -> Counts:
        query = self._rows.select(episodes, episodes.c.outcome, func.count())
        return Counts(**dict(db.execute(query.group_by(episodes.c.outcome)).all()))

    def _newest_version(self, db: Connection) -> int:
        return db.scalar(self._rows.select(versions, func.max(versions.c.number))) or 0

    def _summarize(self, db: Connection) -> Summary:
        select = self._rows.select
        run = db.execute(select(runs)).first()
        settings = msgspec.json.decode(run.settings if run else "{}")
        given_up = count_given_up(db, self._rows)
        counts = self._counts(db)
        totals = read_totals(db, self._rows)
        successes = (
            db.scalar(select(episodes, _SUCCESSES).where(episodes.c.outcome == "scored")) or 0
        )
        version = self._newest_version(db)
        states = select(groups, groups.c.state, func.count()).where(groups.c.split == "train")
        faults = select(episodes, episodes.c.fault).where(episodes.c.outcome == "fault")
        return Summary(
            state=run.state if run else "running",
            error=error_from_json(run.error) if run else None,
            model=self._manifest.model,
            episodes=counts,
            success_rate=successes / counts.scored if counts.scored else None,
            by_tag=self._by_tag(db, totals, given_up),
            policy_version=version,
            **self._learning(db, version, totals, settings),
            groups=dict(db.execute(states.group_by(groups.c.state)).all()),
            set_aside=read_set_aside(db, self._rows, given_up),
            given_up=given_up.total(),
            periods=read_periods(db, self._rows, settings),
            last_fault=error_from_json(
                db.scalar(faults.order_by(episodes.c.ended_at.desc()).limit(1))
            ),
            incidents=self._incidents(db),
        )

    def _learning(
        self, db: Connection, version: int, totals: Sequence[Any], settings: dict[str, Any]
    ) -> dict[str, Any]:
        """It shows only the evaluations that can be compared with the latest."""
        trials = self._results.trials(db, self._results.latest_exam(db))
        evals = [found for pair in trials.items() if (found := to_evaluation(*pair))]
        facts: dict[str, Any] = {"evals": evals}
        if len(evals) > 1:
            first = trials[evals[0].version]
            last = trials[evals[-1].version]
            facts["change"] = compare(first, last, strict=False)
        if (best := best_version(trials)) and self.folder.checkpoint(best).is_dir():
            facts["best_checkpoint"] = str(self.folder.checkpoint(best))
        if version:
            if self.folder.checkpoint(version).is_dir():
                facts["checkpoint"] = str(self.folder.checkpoint(version))
            facts["metrics"] = self._rows.load_versions(db, version)[0].metrics
            pooled = self._rows.select(groups, func.count(groups.c.pool_episode))
            pooled = pooled.where(groups.c.split == "train", groups.c.state == "trained")
            facts["pool_episodes"] = db.scalar(pooled)
        if settings.get("train"):
            facts["fates"], facts["skews"] = to_fates(totals)
        return facts

    def _by_tag(
        self, db: Connection, totals: Sequence[Any], given_up: Counter[str]
    ) -> dict[str, Rate]:
        tagged = self._rows.select(tasks, tasks.c.id, tasks.c.tags).where(tasks.c.tags != "[]")
        tags_of = {task_id: msgspec.json.decode(tags) for task_id, tags in db.execute(tagged)}
        if not tags_of:
            return {}
        scored = Counter[str]()
        won = Counter[str]()
        for row in totals:
            for tag in tags_of.get(row.task_id, ["other"]):
                scored[tag] += int(row.n)
                won[tag] += int(row.wins)
        lost = Counter[str]()
        for task_id, count in given_up.items():
            for tag in tags_of.get(task_id, ["other"]):
                lost[tag] += count
        return {tag: Rate(scored[tag], won[tag] / scored[tag], lost[tag]) for tag in sorted(scored)}

    def _incidents(self, db: Connection) -> list[Incident]:
        query = self._rows.select(incidents).order_by(incidents.c.time.desc())
        return [
            Incident(row.time, row.source, error)
            for row in reversed(db.execute(query.limit(_RECENT_INCIDENTS)).all())
            if (error := error_from_json(row.error))
        ]


def _pages(listed: Iterable[Any]) -> Iterator[list[str]]:
    """Cut episodes' ids and lengths into pages of few steps. A long episode has its own."""
    page: list[str] = []
    steps = 0
    for episode_id, length in listed:
        size = max(length or 0, 1)
        if page and steps + size > _STEPS_PER_PAGE:
            yield page
            page = []
            steps = 0
        page.append(episode_id)
        steps += size
    if page:
        yield page
