"""The coordinator's side of the learner: it sends each batch, and stores the new version."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.blame import PluginError
from dart._support.runtime import runtime
from dart.actors import ErrorDict, Fault, Worker, describe
from dart.algorithm._plugins import Plugin
from dart.config import Config, ConfigError, names_code
from dart.learn._batches import Batch, Batcher
from dart.learn._collapse import CollapseWatch, reward_metrics
from dart.learn._group_filter import GroupFilter
from dart.learn._options import require_a_reader
from dart.learn._pool import fill_pool
from dart.learn._pool_members import pool_member_id
from dart.learn._process import open_learner, ran_out_of_memory, tell_once
from dart.learn._requests import DiskFull, Request, Update, Updated
from dart.learn.teacher import Teacher
from dart.learn.warmup import Solve, gather_demonstrations, require_sources, warm_up
from dart.records import Sample, Version
from dart.store import Store
from dart.tasks import TaskSplit

_RECENT_EPISODES = 100
_EMPTY_UPDATES_TO_STOP = 3
_TRIES_FOR_ROOM = 20
MEMORY_ADVICE = (
    "Lower policy.max_pixels, agent.max_images or train.max_length, keep "
    "train.gradient_checkpointing on, or add to train.gpus."
)


def is_plugin_error(error: ErrorDict) -> bool:
    """Whether a user's code or data is at fault, in this process or the learner's."""
    is_users = error["type"] in (PluginError.__name__, ConfigError.__name__)
    return is_users or any(map(is_plugin_error, error["children"]))


class Learner:
    """Drives the learner's process through one update after another."""

    def __init__(
        self,
        config: Config,
        tasks: TaskSplit,
        store: Store,
        log: FilteringBoundLogger,
        sampler: Plugin,
        solve: Solve,
    ) -> None:
        """What `sampler` and the filters report joins the metrics of the next update."""
        assert config.train is not None
        require_a_reader(config)
        if store.is_warming_up:
            require_sources(config)
        elif config.warmup and store.warmup.share < 1:
            message = "[warmup] has no effect, since this run has begun reinforcement learning."
            log.warning("unread", message=message)
        self.group_filter = GroupFilter(config, store, tasks.train, log)
        self.teacher = Teacher(config, store, log) if config.teacher else None
        self._plugins = [sampler, *self.group_filter.filters.plugins.values()]
        self._config = config
        self._settings = config.train
        """`config.train`, with thriftier settings once memory has run out."""
        self._tasks = tasks
        self._solve = solve
        self._store = store
        self._log = log
        self._watch = CollapseWatch(own_loss=names_code(config.train.loss))
        self._tell_once = tell_once(log)
        self._is_pool_full = False
        self._empty_updates = 0
        self._full_since: float | None = None
        """When a checkpoint first did not fit on the disk, until one does."""
        self._lengths: list[int] = []
        """The number of tokens in each sample of the update under way, unless it is too long."""
        if config.data.drop_no_signal and not config.train.is_built_in:
            message = (
                "data.drop_no_signal is on, so groups of equal rewards never reach your method."
            )
            log.info("drop_no_signal", message=message)

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Train until cancelled. Every start resumes from the newest version in the store."""
        is_started = False

        def ready() -> None:
            nonlocal is_started
            if not is_started:
                is_started = True
                task_status.started()

        while True:
            self._lengths = []
            try:
                if self._store.is_warming_up:
                    await self._warm_up(ready)
                await self._train(ready)
                await anyio.sleep_forever()
            except Exception as exception:
                error = describe(exception)
                if error["type"] == DiskFull.__name__:
                    await self._wait_for_room(exception)
                    continue
                if "SIGKILL" in error["message"]:  # perhaps for memory; the supervisor restarts
                    self._shrink_micro_batches()
                if not ran_out_of_memory(error):
                    raise
                # A sharded pass cannot be taken up half-way, so it is always a new process.
                if not (self._recompute_every_layer() or self._shrink_micro_batches()):
                    raise self._too_large() from exception

    async def _wait_for_room(self, cause: Exception) -> None:
        """Treat a checkpoint that did not fit as an outage. The update is then made again."""
        timeout = self._config.run.outage_timeout
        await runtime().on_disk(self._store.folder.remove_partial_checkpoint)
        if self._full_since is None:
            self._full_since = anyio.current_time()
            message = f"Paused for up to {timeout:g} s. The disk has no room for a checkpoint."
            self._log.warning("outage", error=describe(cause, "store"), message=message)
        left = self._full_since + timeout - anyio.current_time()
        if left <= 0:
            raise Fault(
                f"the disk had no room for a checkpoint for {timeout:g} s (run.outage_timeout)",
                boundary="store",
            ) from cause
        await anyio.sleep(min(timeout / _TRIES_FOR_ROOM, left))

    def _recompute_every_layer(self) -> bool:
        """Stop keeping activations where they seemed to fit, and tell whether that is a change."""
        if self._settings.gradient_checkpointing != "auto":
            return False
        self._settings = replace(self._settings, gradient_checkpointing=True)
        message = "Memory ran out, so train.gradient_checkpointing is now true."
        self._log.warning("gradient_checkpointing", message=message)
        return True

    def _shrink_micro_batches(self) -> bool:
        """Halve them if that could help, and tell whether it could."""
        tokens = min(self._settings.micro_batch_tokens, sum(self._lengths))
        if tokens <= max(self._lengths, default=0):
            return False
        self._settings = replace(self._settings, micro_batch_tokens=tokens // 2)
        message = f"Memory may have run out, so train.micro_batch_tokens is now {tokens // 2}."
        self._log.warning("smaller_micro_batches", tokens=tokens // 2, message=message)
        return True

    def _too_large(self) -> Fault:
        what = f"one step of {max(self._lengths)} tokens" if self._lengths else "the model"
        return Fault(f"{what} does not fit in memory. {MEMORY_ADVICE}")

    @asynccontextmanager
    async def _open(self, version: int) -> AsyncIterator[Worker[Request]]:
        """A learner's process with this version's weights, beside a full pool."""
        store = self._store
        checkpoint = store.folder.checkpoint(version) if version else None
        warmed_up = 0 if store.is_warming_up else store.warmup.version
        async with open_learner(
            self._config, self._settings, store.folder, checkpoint, self._tell_once, warmed_up
        ) as worker:
            if not self._is_pool_full:
                await fill_pool(self._config, self._tasks.train, store, worker, self._log)
                self._is_pool_full = True
            yield worker

    async def _warm_up(self, ready: Callable[[], None]) -> None:
        """It has a process of its own, so that the next one starts from its result."""
        config = self._config
        store = self._store
        store.folder.pins.hold("warm-up")  # no row names its screenshots
        demonstrations = await gather_demonstrations(
            config, self._tasks, store.folder, self._solve, self._log
        )
        async with self._open(store.warmup.version) as worker:
            ready()
            await warm_up(config, demonstrations, store, worker, self._log, self._note_lengths)
        self._lengths = []
        store.folder.pins.release("warm-up")

    def _note_lengths(self, samples: Iterable[Sample]) -> None:
        lengths = (len(sample.prompt) + len(sample.reply) for sample in samples)
        self._lengths = [length for length in lengths if length <= self._settings.max_length]

    async def _train(self, ready: Callable[[], None]) -> None:
        """One life of the learner's process, up to `train.max_updates`."""
        store = self._store
        limit = self._settings.max_updates
        version = (await store.backlog()).version
        async with self._open(version) as worker:
            ready()
            batcher = Batcher(self._config, store, self.group_filter, self.teacher)
            while limit is None or version - store.warmup.version < limit:
                batch = await batcher.next_batch(version)
                async with anyio.create_task_group() as prefetching:
                    prefetching.start_soon(batcher.prefetcher.prefetch_during_update, batch.stats)
                    version = await self._update(worker, batch, version)
                    prefetching.cancel_scope.cancel()

    async def _update(self, worker: Worker[Request], batch: Batch, version: int) -> int:
        """Train `version` on a batch, and give the newest version after that."""
        started_at = runtime().now()
        members = [member for group in batch.groups for member in group]
        self._note_lengths(sample for member in members for sample in member.samples)
        request = Update(batch.groups, str(self._store.folder.checkpoint(version + 1)), version)
        if teacher := self._config.teacher:
            request.reward_weight = teacher.reward_weight
            request.teacher_weight = teacher.weight
        result = await worker.call(request, Updated, timeout=self._settings.timeout)
        self._lengths = []
        for line in result.notes:
            self._tell_once(line)
        if result.metrics.get("skipped_steps"):
            self._log.warning("non_finite", message="Skipped a step with a non-finite gradient.")
        if result.digest is None:
            await self._drop_batch(batch, result)
            return version
        self._empty_updates = 0
        if self._full_since is not None:
            self._full_since = None
            self._log.info("recovered", message="The disk has room again.")
        metrics = result.metrics | await self._own_metrics(batch)
        record = Version(
            number=version + 1,
            name=f"dart-v{version + 1}-{result.digest}",
            started_at=started_at,
            ended_at=runtime().now(),
            episodes=sum(map(len, batch.groups)) - len(result.unused),
            staleness=version - min(group.oldest_version for group in batch.stats),
            metrics=metrics,
        )
        await self._store_version(record, batch, result)
        return record.number

    async def _own_metrics(self, batch: Batch) -> dict[str, float]:
        """The metrics that this process adds to an update's."""
        recent = await self._store.history.recent(_RECENT_EPISODES)
        rewards = [result.reward for result in recent]
        if not rewards:  # the settings changed, and no episode has been scored since
            rewards = [member.reward for group in batch.groups for member in group]
        metrics = reward_metrics(rewards)
        for plugin in self._plugins:
            metrics |= plugin.take_means().result()
        return metrics

    async def _store_version(self, record: Version, batch: Batch, result: Updated) -> None:
        trained = [group.id for group in batch.stats]
        pooled = {
            group_id: success_id
            for group_id, success_id in batch.pooled.items()
            if pool_member_id(group_id) not in result.unused
        }
        await self._store.add_version(record, trained, result.unused, pooled)
        self._log.info(
            "update", version=record.number, staleness=record.staleness, **record.metrics
        )
        for sign, message in self._watch.new_signs(record.metrics).items():
            self._log.warning("collapse", sign=sign, message=message)

    async def _drop_batch(self, batch: Batch, result: Updated) -> None:
        """Record an update that changed no weights. Several in a row are a fault."""
        await self._store.mark_groups(
            [group.id for group in batch.stats],
            "non_finite" if result.metrics.get("skipped_steps") else "unusable",
            result.unused,
        )
        reasons = ", ".join(sorted(set(result.unused.values())))
        self._log.warning("unusable", message=f"Every step of an update was set aside ({reasons}).")
        self._empty_updates += 1
        if self._empty_updates >= _EMPTY_UPDATES_TO_STOP:
            advice = (
                "Raise train.max_length for long steps, or lower train.learning_rate for "
                "non-finite ones."
            )
            if "too_long_for_teacher" in reasons:
                advice = "Give the teacher a longer context, or shorten the prompts."
            raise Fault(
                f"{self._empty_updates} updates in a row trained on nothing ({reasons}). {advice}"
            )
