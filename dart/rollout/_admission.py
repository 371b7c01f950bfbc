"""When the next group may begin: evaluations as they fall due, training at the learner's pace."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from dart.algorithm import EpisodeResult, consuming_version, is_stale
from dart.config import Config
from dart.policy import Policy
from dart.records import Episode, Group
from dart.rollout._adapt import adapt_group
from dart.rollout._evaluations import eval_fingerprint, evaluation_groups, evaluation_size
from dart.rollout._groups import GroupTracker, RolloutRequest
from dart.rollout._sampler import TaskSampler
from dart.store import Backlog, GroupProgress, Store
from dart.tasks import TaskSplit


class Admission:
    """Tells the scheduler what to play next, and begins a group when those under way have none."""

    def __init__(
        self, config: Config, tasks: TaskSplit, store: Store, policy: Policy, tracker: GroupTracker
    ) -> None:
        """With no task to train on, it only evaluates the policy's current weights."""
        self.sampler = TaskSampler(config, tasks.train)
        self.groups_begun = 0
        """How many training groups the run has begun, in all its starts."""
        self.finished = False
        """Whether everything is played, trained on and evaluated."""
        self.unsupported = 0
        """How many tasks cannot run at all."""
        self.last_evaluation = 0
        """The episodes of the evaluation that ends the run, until it begins."""
        if config.train and tasks.train:
            self.last_evaluation = evaluation_size(config, tasks.eval) * config.eval.repeats
        self._config = config
        self._tasks = tasks
        self._store = store
        self._policy = policy
        self._tracker = tracker
        self._retries: deque[GroupProgress] = deque()
        """Training groups that an earlier start set aside. They follow the last pass."""
        self._backlog: Backlog | None = None
        """As it was last seen."""
        self._evaluated: set[int] = set()
        """The versions whose evaluation has begun."""

    async def resume(self) -> None:
        """Take up what an earlier start left unfinished."""
        stored = await self._store.resume_state()
        self.groups_begun = len(stored.training)
        self.unsupported = stored.unsupported
        self._tracker.given_up = stored.given_up
        self.sampler.resume(stored.training)
        if self.sampler.reads_results:
            await self._store.history.each_result(self.sampler.note_result)
            self._tracker.on_scored = self._note_result
        fingerprint = eval_fingerprint(self._config, self._tasks.eval, self._store.eval_baseline)
        self._evaluated = {version for exam, version in stored.evaluated if exam == fingerprint}
        listed = {task.id for task in self._tasks.train}
        for progress in stored.unfinished:
            group = progress.group
            if group.exam:
                playable = group.exam == fingerprint
            else:
                playable = group.task_id in listed and not progress.is_outdated
            if progress.state == "open":
                await self._tracker.add(progress, playable=playable)
            elif playable and group.split == "train":
                self._retries.append(progress)
            elif playable and self._has_weights(group.eval_version or 0):
                await self._reopen(progress)

    async def next_request(self) -> RolloutRequest | None:
        """The next episode to play. None if something must change first, or `finished` is set."""
        await self._begin_due_evaluations()
        while not self._tracker.awaits_verdict():
            if request := await self._tracker.next_request():
                return request
            if self._tracker.awaits_verdict() or not await self._add_work():
                break
        return None

    def groups_left(self) -> int:
        """Estimate how many training groups have yet to begin, if none is dropped from now on."""
        left = self._config.rollout.passes * len(self._tasks.train) - self.groups_begun
        train = self._config.train
        if train and train.max_updates:
            updates = self._backlog.version - self._store.warmup.version if self._backlog else 0
            pending = self._backlog.pending if self._backlog else 0
            left = min(left, (train.max_updates - updates) * train.groups_per_update - pending)
        return max(left, 0)

    async def _begin_due_evaluations(self) -> None:
        published = self._policy.current.version
        first = 0 if self._tasks.train else published
        if first not in self._evaluated:
            await self._evaluate(first)
        if not self._is_past_warmup():
            return
        start = self._store.warmup.version
        if start not in self._evaluated and self._has_weights(start):
            await self._evaluate(start)
        every = self._config.eval.every
        if (published - start) // every > max(max(self._evaluated) - start, 0) // every:
            await self._evaluate(published)

    def _is_past_warmup(self) -> bool:
        """Whether the servers have the weights that reinforcement learning starts from."""
        if not self._config.train:
            return True
        is_published = self._policy.current.version >= self._store.warmup.version
        return is_published and not self._store.is_warming_up

    async def _add_work(self) -> bool:
        """Begin a training group or the last evaluation, if it is time. Tell whether it was."""
        if not self._is_past_warmup():
            return False
        # Read before the store is, so that a group closing in between is not overlooked.
        idle = self._tracker.is_empty()
        backlog = await self._store.backlog() if self._config.train else None
        self._backlog = backlog
        if not self._has_more(backlog):
            return idle and await self._wind_up(backlog)
        if not self._within_pace(backlog):
            return False
        await self._begin_group()
        if backlog:
            self._backlog = replace(backlog, pending=backlog.pending + 1)
        return True

    def _has_more(self, backlog: Backlog | None) -> bool:
        """Whether any training group is left to begin."""
        if self._trained_enough(backlog) or not self._tasks.train:
            return False
        self.sampler.leave_out(self._tracker.set_aside)
        if not self.sampler.has_tasks():
            raise self._tracker.stop("every task keeps faulting")
        return self.sampler.has_more() or bool(self._retries)

    def _trained_enough(self, backlog: Backlog | None) -> bool:
        train = self._config.train
        if backlog is None or train is None or train.max_updates is None:
            return False
        return backlog.version - self._store.warmup.version >= train.max_updates

    def _within_pace(self, backlog: Backlog | None) -> bool:
        """Whether a group begun now should still be fresh when the learner gets to it."""
        train = self._config.train
        if backlog is None or train is None:
            return True
        consumer = consuming_version(
            learner_version=backlog.version,
            pending_groups=backlog.pending,
            groups_per_update=self._store.groups_that_fit or train.groups_per_update,
        )
        if train.max_updates and consumer - self._store.warmup.version >= train.max_updates:
            return False
        return not is_stale(
            oldest_version=self._policy.current.version,
            learner_version=consumer,
            max_staleness=train.max_staleness,
        )

    async def _begin_group(self) -> None:
        if self.sampler.has_more():
            group = self.sampler.next_group(self._policy.current.version)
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
            self.last_evaluation = 0
            if backlog.version not in self._evaluated:
                await self._evaluate(backlog.version)
                return True
        self.finished = True
        return False

    async def _evaluate(self, version: int) -> None:
        self._evaluated.add(version)
        only_collects = self._tasks.train and not self._config.train
        if not only_collects:
            baseline = self._store.eval_baseline
            await self._add(evaluation_groups(self._config, self._tasks.eval, version, baseline))

    async def _add(self, groups: Sequence[Group]) -> None:
        await self._store.add_groups(groups)
        for group in groups:
            await self._tracker.add(GroupProgress(group, "open"))

    def _has_weights(self, version: int) -> bool:
        served = version in (0, self._policy.current.version)
        return served or self._store.folder.checkpoint(version).is_dir()

    def _note_result(self, episode: Episode) -> None:
        if episode.split == "train" and episode.reward is not None:
            result = EpisodeResult(episode.reward, len(episode.steps), episode.group_id)
            self.sampler.note_result(episode.task_id, result)
