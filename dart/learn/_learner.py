"""The coordinator's side of the learner: it sends each batch, and stores the new version."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.blame import PluginError
from dart._support.retries import note_retry
from dart._support.runtime import runtime
from dart.actors import ErrorDict, Fault, Worker, describe
from dart.algorithm._plugins import Plugin
from dart.config import Config, ConfigError
from dart.learn._batches import Batch, Batcher
from dart.learn._group_filter import GroupFilter
from dart.learn._memory import MemoryLimits
from dart.learn._options import require_a_reader
from dart.learn._pool import fill_pool
from dart.learn._process import open_learner, ran_out_of_memory, tell_once
from dart.learn._requests import AwaitSave, DiskFull, Prepare, Request, Update, Updated
from dart.learn._versions import FinishedUpdate, VersionRecorder
from dart.learn.teacher import Teacher
from dart.learn.warmup import Solve, gather_demonstrations, require_sources, warm_up
from dart.policy import SharedGpus
from dart.records import Image
from dart.store import Store
from dart.tasks import TaskSplit

_TRIES_FOR_ROOM = 20
_OVER_CAP = (
    "Steps past train.max_samples are thrown away. With train.update_tokens in its place, they "
    "would wait for the next update."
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
        shared_gpus: SharedGpus | None = None,
    ) -> None:
        """What `sampler` and the filters report joins the metrics of the next update."""
        assert config.train is not None
        require_a_reader(config)
        if store.is_warming_up:
            require_sources(config)
        elif config.warmup and store.warmup.share < 1:
            message = "[warmup] has no effect, since this run has begun reinforcement learning."
            log.warning("unread", message=message)
        elif config.warmup:
            log.info("unread", message="The warm-up is over, so [warmup] is not read again.")
        self.is_updating = False
        self.group_filter = GroupFilter(config, store, tasks.train, log)
        self.teacher = Teacher(config, store, log) if config.teacher else None
        plugins = [sampler, *self.group_filter.filters.plugins.values()]
        self._recorder = VersionRecorder(config, store, log, plugins)
        self._config = config
        self._limits = MemoryLimits(config, log)
        self._shared_gpus = shared_gpus
        self._tasks = tasks
        self._solve = solve
        self._store = store
        self._log = log
        self._tell_once = tell_once(log)
        self._is_pool_full = False
        self._full_since: float | None = None
        """When a checkpoint first did not fit on the disk, until one does."""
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
            self._limits.note_samples([])
            try:
                if self._store.is_warming_up:
                    await self._warm_up(ready)
                await self._train(ready)
                await anyio.sleep_forever()
            except Exception as exception:
                error = describe(exception)
                if _is_disk_full(error):
                    await self._wait_for_room(exception)
                    continue
                if "SIGKILL" in error["message"]:  # perhaps for memory; the supervisor restarts
                    self._limits.shrink_micro_batches()
                if not ran_out_of_memory(error):
                    raise
                # A sharded pass cannot be taken up half-way, so it is always a new process.
                if not self._limits.tighten():
                    raise self._limits.too_large() from exception
                note_retry(exception, "learner")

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

    @asynccontextmanager
    async def _open(self, version: int) -> AsyncIterator[Worker[Request]]:
        """A learner's process with this version's weights, beside a full pool."""
        store = self._store
        async with open_learner(
            self._config,
            self._limits.settings,
            store.folder,
            checkpoint=store.folder.checkpoint(version) if version else None,
            tell=self._tell_once,
            warmup_version=0 if store.is_warming_up else store.warmup.version,
            fitting_length=self._limits.fitting_length,
            shared_gpus=self._shared_gpus,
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
        note_samples = self._limits.note_samples
        async with self._open(store.warmup.version) as worker:
            ready()
            await warm_up(config, demonstrations, store, worker, self._log, note_samples)
        note_samples([])
        store.folder.pins.release("warm-up")

    async def _train(self, ready: Callable[[], None]) -> None:
        """One life of the learner's process, up to `train.max_updates`."""
        store = self._store
        limit = self._limits.settings.max_updates
        version = (await store.backlog()).version
        async with self._open(version) as worker, anyio.create_task_group() as saves:
            ready()
            prepare = None if self._shared_gpus else partial(self._prepare, worker)
            batcher = Batcher(self._config, store, self.group_filter, self.teacher, prepare)
            recorded = anyio.Event()
            recorded.set()
            while limit is None or version - store.warmup.version < limit:
                batch = await batcher.next_batch(version)
                async with anyio.create_task_group() as prefetching:
                    prefetching.start_soon(batcher.prefetch_during_update)
                    update = await self._update(worker, batch, version)
                    prefetching.cancel_scope.cancel()
                await recorded.wait()  # versions enter the store in order
                if update.result.digest is None:
                    await self._recorder.drop_batch(batch, update.result)
                    batcher.release(batch)
                    continue
                version += 1
                recorded = anyio.Event()
                if update.result.is_saving:
                    saves.start_soon(self._record, worker, batcher, update, recorded)
                else:
                    await self._record(worker, batcher, update, recorded)

    async def _prepare(self, worker: Worker[Request], episodes: list[list[Image]]) -> None:
        await worker.call(Prepare(episodes), bool, timeout=self._limits.settings.timeout)

    async def _update(self, worker: Worker[Request], batch: Batch, version: int) -> FinishedUpdate:
        """Train `version` on a batch."""
        settings = self._limits.settings
        started_at = runtime().now()
        members = [member for group in batch.groups for member in group]
        self._limits.note_samples(sample for member in members for sample in member.samples)
        request = Update(batch.groups, str(self._store.folder.checkpoint(version + 1)), version)
        # An adapter is written at once, and a learner that takes turns must leave its GPU.
        request.saves_later = settings.weights == "full" and not self._shared_gpus
        if teacher := self._config.teacher:
            request.reward_weight = teacher.reward_weight
            request.teacher_weight = teacher.weight
        self._log.info("updating", started_at=started_at)
        self.is_updating = True
        try:
            result = await worker.call(request, Updated, timeout=settings.timeout)
        finally:
            self.is_updating = False
        self._limits.note_success()
        for line in result.notes:
            self._tell_once(line)
        if result.metrics.get("set_aside_over_cap") and not settings.update_tokens:
            self._tell_once(_OVER_CAP)
        if result.metrics.get("skipped_steps"):
            self._log.warning("non_finite", message="Skipped a step with a non-finite gradient.")
        return FinishedUpdate(batch, version, started_at, result)

    async def _record(
        self, worker: Worker[Request], batcher: Batcher, update: FinishedUpdate, done: anyio.Event
    ) -> None:
        """Store the update's version, once its checkpoint is whole."""
        digest = update.result.digest
        if update.result.is_saving:
            request = AwaitSave(str(self._store.folder.checkpoint(update.version + 1)))
            digest = await worker.call(request, str, timeout=self._limits.settings.timeout)
        assert digest is not None
        if self._full_since is not None:
            self._full_since = None
            self._log.info("recovered", boundary="store", message="The disk has room again.")
        await self._recorder.add_version(update, digest)
        batcher.release(update.batch)
        done.set()


def _is_disk_full(error: ErrorDict) -> bool:
    return error["type"] == DiskFull.__name__ or any(map(_is_disk_full, error["children"]))
