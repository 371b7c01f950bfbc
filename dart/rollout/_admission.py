"""When the next group may begin: evaluations as they fall due, training at the learner's pace."""

from collections import deque
from collections.abc import Iterator, Sequence

from dart.config import Config
from dart.policy import Policy
from dart.records import Group
from dart.rollout._adapt import adapt_group
from dart.rollout._groups import GroupTracker, RolloutRequest
from dart.rollout._plan import eval_fingerprint, evaluation_groups, training_groups
from dart.store import Backlog, GroupProgress, Store
from dart.tasks import TaskSplit


class Admission:
    def __init__(
        self, config: Config, tasks: TaskSplit, store: Store, policy: Policy, tracker: GroupTracker
    ) -> None:
        """With no task to train on, it only evaluates the policy's current weights."""
        self._config = config
        self._tasks = tasks
        self._store = store
        self._policy = policy
        self._tracker = tracker
        self._planned: Iterator[Group] = iter(())
        self._upcoming: Group | None = None
        self._retries: deque[GroupProgress] = deque()
        self._evaluated: set[int] = set()
        self.groups_begun = 0
        self.finished = False

    async def resume(self) -> None:
        """Take up what an earlier start left unfinished."""
        stored, listed = await self._store.resume_state(), {task.id for task in self._tasks.train}
        exam = eval_fingerprint(self._config, self._tasks.eval)
        self.groups_begun = len(begun := stored.training)
        self._evaluated = {version for sat, version in stored.evaluated if sat == exam}
        for progress in stored.unfinished:
            group = progress.group
            playable = group.exam == exam if group.exam else group.task_id in listed
            if progress.state == "open":
                await self._tracker.add(progress, playable=playable)
            elif progress.state == "set_aside" and playable and group.split == "eval":
                if self._still_has(group.eval_version or 0):
                    await self._reopen(progress)
            elif progress.state == "set_aside" and playable:
                self._retries.append(progress)
        plan = training_groups(self._config, self._tasks.train)
        self._planned = (group for group in plan if group.id not in begun)

    async def next_request(self) -> RolloutRequest | None:
        """None when there is nothing to do until something changes, or `finished` is set."""
        every, published = self._config.eval.every, self._policy.current.version
        if (first := 0 if self._tasks.train else published) not in self._evaluated:
            await self._evaluate(first)
        if published // every > max(self._evaluated) // every:
            await self._evaluate(published)
        while not self._tracker.awaits_verdict():
            if request := await self._tracker.next_request():
                return request
            if self._tracker.awaits_verdict():
                break
            # Read before the store is, so that a group closing in between is not overlooked.
            idle = self._tracker.is_empty()
            backlog = await self._store.backlog() if self._config.train else None
            if not self._has_more(backlog):
                if not (idle and await self._wind_up(backlog)):
                    return None
            elif self._within_pace(backlog):
                await self._begin_group()
            else:
                return None
        return None

    def _still_has(self, version: int) -> bool:
        served = version in (0, self._policy.current.version)
        return served or self._store.folder.checkpoint(version).is_dir()

    def _has_more(self, backlog: Backlog | None) -> bool:
        if self._trained_enough(backlog) or not self._tasks.train:
            return False
        if all(task.id in self._tracker.set_aside for task in self._tasks.train):
            raise self._tracker.stop("every task keeps faulting")
        while self._upcoming is None or self._upcoming.task_id in self._tracker.set_aside:
            if (group := next(self._planned, None)) is None:
                self._upcoming = None
                return bool(self._retries)
            self._upcoming = group
        return True

    def _trained_enough(self, backlog: Backlog | None) -> bool:
        limit = self._config.train and self._config.train.max_updates
        return bool(backlog and limit and backlog.version >= limit)

    def _within_pace(self, backlog: Backlog | None) -> bool:
        """Whether a group begun now should still be fresh when the learner gets to it."""
        if not (backlog and (train := self._config.train)):
            return True
        consumer = backlog.version + backlog.pending // train.groups_per_update
        if train.max_updates and consumer >= train.max_updates:
            return False
        return consumer - self._policy.current.version <= train.max_staleness

    async def _begin_group(self) -> None:
        if group := self._upcoming:
            self._upcoming = None
            self.groups_begun += 1
            await self._add([await adapt_group(group, self._config, self._store)])
        else:
            await self._reopen(self._retries.popleft())

    async def _reopen(self, progress: GroupProgress) -> None:
        await self._store.mark_groups([progress.group.id], "open")
        await self._tracker.add(progress)

    async def _wind_up(self, backlog: Backlog | None) -> bool:
        """Let the learner finish, then evaluate. Tell whether that gave more to play."""
        if backlog:
            if backlog.pending and not self._trained_enough(backlog):
                if not backlog.draining:
                    await self._store.start_draining()
                return False
            if self._policy.current.version < backlog.version:
                return False
            if backlog.version not in self._evaluated:
                await self._evaluate(backlog.version)
                return True
        self.finished = True
        return False

    async def _evaluate(self, version: int) -> None:
        self._evaluated.add(version)
        if self._config.train or not self._tasks.train:
            await self._add(evaluation_groups(self._config, self._tasks.eval, version))

    async def _add(self, groups: Sequence[Group]) -> None:
        await self._store.add_groups(groups)
        for group in groups:
            await self._tracker.add(GroupProgress(group, "open"))
