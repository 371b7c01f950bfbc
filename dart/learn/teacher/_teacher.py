"""Has each ready group scored while it waits, so that the learner seldom waits for the teacher."""

from collections.abc import Sequence

from anyio.abc import TaskStatus
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart.actors import ErrorDict, Signal
from dart.config import Config
from dart.learn._prefetch import to_trajectory
from dart.learn._requests import TeacherScore, Trajectory
from dart.learn.teacher._scorer import Scorer, open_scorer
from dart.store import Store


class Teacher:
    """It outlives restarts of the learner's process and of its own, and so do its scores."""

    def __init__(self, config: Config, store: Store, log: FilteringBoundLogger) -> None:
        assert config.train is not None
        self._config = config
        self._groups_at_once = config.train.groups_per_update
        self._store = store
        self._log = log
        self._scores: dict[str, dict[str, list[TeacherScore]]] = {}
        """By group and episode, for ready groups only. Admission bounds how many those are."""
        self._scored = Signal()

    @staticmethod
    def is_fatal(error: ErrorDict) -> bool:
        """Whether `run` would only fail again. A process that died is worth a restart."""
        if error["children"]:
            return any(map(Teacher.is_fatal, error["children"]))
        return not error["retryable"]

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Score until cancelled. A teacher that does not fit the policy never starts."""
        async with open_scorer(self._config, self._log) as scorer:
            task_status.started()
            while True:
                changed = self._store.changes.subscribe()
                ready = [group.id for group in await self._store.waiting("ready")]
                self._scores = {id: self._scores[id] for id in ready if id in self._scores}
                unscored = [id for id in ready if id not in self._scores]
                if unscored:
                    await self._score(scorer, unscored[: self._groups_at_once])
                else:
                    await changed.wait()

    async def with_scores(self, group_id: str, members: Sequence[Trajectory]) -> list[Trajectory]:
        """A ready group's members, once they are scored. If they cannot be, `run` ends the run."""
        while group_id not in self._scores:
            await self._scored.subscribe().wait()
        scores = self._scores[group_id]
        return [replace(member, teacher_scores=scores[member.id]) for member in members]

    async def _score(self, scorer: Scorer, group_ids: Sequence[str]) -> None:
        groups = {
            id: [to_trajectory(episode) for episode in await self._store.scored_episodes(id)]
            for id in group_ids
        }
        samples = [one for group in groups.values() for member in group for one in member.samples]
        scores = iter(await scorer.score(samples))
        for id, group in groups.items():
            self._scores[id] = {one.id: [next(scores) for _ in one.samples] for one in group}
        self._scored.notify()
