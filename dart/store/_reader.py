"""Questions about a run, live or over."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import case

from dart.records import Counts, Episode, Evaluation, Incident, Summary, Task, Version
from dart.store._database import Database
from dart.store._folder import Manifest, RunFolder
from dart.store._given_up import count_given_up, read_set_aside
from dart.store._group_record import GroupRecord, read_group_record
from dart.store._listing import Listing
from dart.store._periods import settings_since
from dart.store._results import Results, Trial, latest_exam, to_evaluation
from dart.store._rows import RunRows, task_hash
from dart.store._successes import read_settings, stored_success_at
from dart.store._summary import Summarized, newest_version, read_counts, read_incidents, summarize
from dart.store._tables import SAME_GROUP, episodes, groups, steps, tasks
from dart.store._task_changes import redefined_tasks

_STEPS_PER_PAGE = 50
"""A step with a long prompt takes half a megabyte once it is decoded."""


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
        self.listing = Listing(database, self._rows)

    async def settings(self) -> dict[str, Any]:
        """Those of the latest start, without secrets."""
        read = partial(read_settings, rows=self._rows)
        return await self._database.transact(read) if self._database else {}

    async def summary(self) -> Summary:
        return (await self.summary_with_trials()).summary

    async def summary_with_trials(self) -> Summarized:
        live = self.folder.is_live()
        model = self._manifest.model
        found = Summarized(Summary(state="running", model=model, episodes=Counts()), None, {})
        if self._database:
            read = partial(summarize, rows=self._rows, folder=self.folder, model=model)
            found = await self._database.transact(read)
        if live or self.folder.is_live():
            return found
        return found._replace(summary=self._as_stopped(found.summary))

    def _as_stopped(self, summary: Summary) -> Summary:
        summary.episodes.cancelled += summary.episodes.running
        summary.episodes.running = 0
        if self._manifest.error:
            return msgspec.structs.replace(summary, state="failed", error=self._manifest.error)
        if summary.state == "running":
            return msgspec.structs.replace(summary, state="crashed")
        return summary

    async def counts(self) -> Counts:
        """Cheaper than `summary`, for a run that has just been opened."""
        read = partial(read_counts, rows=self._rows)
        return await self._database.transact(read) if self._database else Counts()

    async def extent(self) -> tuple[bool, int]:
        """Whether any episode is scored, and the newest version."""
        assert self._database
        scored = self._rows.select(episodes, episodes.c.id).where(episodes.c.outcome == "scored")
        return await self._database.transact(
            lambda db: (db.scalar(scored.limit(1)) is not None, newest_version(db, self._rows))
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

    async def task(self, task_id: str) -> Task | None:
        """One task, as the run last listed it."""
        assert self._database
        query = self._rows.select(tasks, tasks.c.body).where(tasks.c.id_hash == task_hash(task_id))
        body = await self._database.transact(lambda db: db.scalar(query))
        return msgspec.json.decode(body, type=Task) if body else None

    async def group(self, id: str) -> GroupRecord:
        """A group's attempts, and what training made of them."""
        assert self._database
        return await self._database.transact(partial(read_group_record, rows=self._rows, id=id))

    async def incidents(self) -> list[Incident]:
        """All of them, where the summary has only the latest."""
        read = partial(read_incidents, rows=self._rows)
        return await self._database.transact(read) if self._database else []

    async def trials(self, exam: str, success_at: float) -> dict[int, list[Trial]]:
        """The trials of the evaluations with one fingerprint, by version."""
        load = partial(Results(self._rows, success_at).trials, exam=exam)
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
        read = partial(latest_exam, rows=self._rows)
        return await self._database.transact(read) if self._database else None

    async def evaluations(self, exam: str | None) -> list[Evaluation]:
        """Those with one fingerprint, by version."""
        trials = await self.trials(exam, stored_success_at(await self.settings())) if exam else {}
        return [found for pair in trials.items() if (found := to_evaluation(*pair))]

    async def trained_tasks(self) -> set[str]:
        query = self._rows.select(groups, groups.c.task_id).distinct()
        query = query.where(groups.c.split == "train", groups.c.state == "trained")
        if not self._database:
            return set()
        return await self._database.transact(lambda db: set(db.scalars(query)))

    async def successes(self) -> list[tuple[str, str]]:
        """The id and the task of each training episode that succeeded under the last settings."""
        settings = await self.settings()
        since = settings_since(settings)
        success_at = stored_success_at(settings)
        query = self._rows.select(episodes, episodes.c.id, episodes.c.task_id)
        won = query.where(episodes.c.split == "train", episodes.c.reward >= success_at)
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
        for ids in pages_of_episodes(listed):
            page = self._rows.select(episodes).where(episodes.c.id.in_(ids))
            load = partial(self._rows.load_episodes, query=page.order_by(*order))
            for episode in await self._database.transact(load):
                if episode.outcome == "running" and not live:
                    episode.outcome = "cancelled"
                visit(episode)


def pages_of_episodes(
    listed: Iterable[Any], most_steps: int = _STEPS_PER_PAGE
) -> Iterator[list[str]]:
    """Cut episodes' ids and lengths into pages of few steps. A long episode has its own."""
    page: list[str] = []
    steps = 0
    for episode_id, length in listed:
        size = max(length or 0, 1)
        if page and steps + size > most_steps:
            yield page
            page = []
            steps = 0
        page.append(episode_id)
        steps += size
    if page:
        yield page
