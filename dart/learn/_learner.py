"""The coordinator's side of the learner: from batches to versions."""

import statistics
from collections.abc import Callable, Sequence

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import Fault, Worker, describe
from dart.config import Config, names_code
from dart.learn._batches import Batch, next_batch
from dart.learn._collapse import CollapseWatch
from dart.learn._pool import fill_pool
from dart.learn._prefetch import GroupPrefetcher
from dart.learn._process import open_learner, ran_out_of_memory
from dart.learn._requests import Request, Update, Updated
from dart.records import Task, Version
from dart.store import Store

_RECENT_EPISODES = 100
_EMPTY_UPDATES_TO_STOP = 3
MEMORY_ADVICE = (
    "Lower policy.max_pixels, agent.max_images or train.max_length, keep "
    "train.gradient_checkpointing on, or add to train.gpus."
)


class Learner:
    def __init__(
        self, config: Config, tasks: Sequence[Task], store: Store, log: FilteringBoundLogger
    ) -> None:
        assert config.train is not None
        self._config, self._settings = config, config.train
        self._tasks, self._store, self._log = tasks, store, log
        self._watch = CollapseWatch()
        self._empty_updates = 0
        self._lengths: list[int] = []
        """Of the samples in the update under way."""

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Every start resumes from the newest version in the store."""
        waiting = [task_status]

        def ready() -> None:
            while waiting:
                waiting.pop().started()

        while True:
            try:
                await self._train(ready)
                await anyio.sleep_forever()
            except Exception as exception:
                error, self._lengths, lengths = describe(exception), [], self._lengths
                if "SIGKILL" in error["message"]:  # perhaps for memory; the supervisor restarts
                    self._shrink(lengths)
                if not ran_out_of_memory(error):
                    raise
                # A sharded pass cannot be taken up half-way, so it is always a new process.
                if not self._shrink(lengths):
                    need = f"one step of {max(lengths)} tokens" if lengths else "the model"
                    raise Fault(f"{need} does not fit in memory. {MEMORY_ADVICE}") from exception

    def _shrink(self, lengths: Sequence[int]) -> bool:
        """Tell whether smaller micro-batches could help."""
        tokens = min(self._settings.micro_batch_tokens, sum(lengths))
        if tokens <= max(lengths, default=0):
            return False
        self._settings = replace(self._settings, micro_batch_tokens=tokens // 2)
        message = f"Memory may have run out, so train.micro_batch_tokens is now {tokens // 2}."
        self._log.warning("smaller_micro_batches", tokens=tokens // 2, message=message)
        return True

    async def _train(self, ready: Callable[[], None]) -> None:
        store, limit = self._store, self._settings.max_updates
        version = (await store.backlog()).version
        checkpoint = store.folder.checkpoint(version) if version else None
        async with open_learner(self._config, self._settings, store.folder, checkpoint) as worker:
            await fill_pool(self._config, self._tasks, store, worker, self._log)
            ready()
            prefetcher = GroupPrefetcher(
                store,
                self._settings.groups_per_update,
                with_episodes=names_code(self._settings.advantage),
            )
            while limit is None or version < limit:
                batch = await next_batch(store, self._config, version, prefetcher)
                async with anyio.create_task_group() as prefetching:
                    prefetching.start_soon(prefetcher.prefetch_during_update, batch.waiting)
                    version += await self._update(worker, batch, version)
                    prefetching.cancel_scope.cancel()

    async def _update(self, worker: Worker[Request], batch: Batch, version: int) -> bool:
        """Tell whether it made a version."""
        store, ids, started_at = self._store, [group.id for group in batch.waiting], runtime().now()
        samples = [one for group in batch.groups for member in group for one in member.samples]
        lengths = (len(sample.prompt) + len(sample.reply) for sample in samples)
        self._lengths = [length for length in lengths if length <= self._settings.max_length]
        request = Update(batch.groups, str(store.folder.checkpoint(version + 1)), version)
        result = await worker.call(request, Updated, timeout=self._settings.timeout)
        self._lengths = []
        if skipped := result.metrics.get("skipped_steps"):
            self._log.warning("non_finite", message="Skipped a step with a non-finite gradient.")
        if result.digest is None:
            await store.mark_groups(ids, "non_finite" if skipped else "unusable", result.unused)
            self._note_empty_update(", ".join(sorted(set(result.unused.values()))))
            return False
        self._empty_updates = 0
        recent = await store.history.recent(_RECENT_EPISODES)
        record = Version(
            number=version + 1,
            name=f"dart-v{version + 1}-{result.digest}",
            started_at=started_at,
            ended_at=runtime().now(),
            episodes=sum(map(len, batch.groups)) - len(result.unused),
            staleness=version - min(group.oldest_version for group in batch.waiting),
            metrics=result.metrics | {"reward": statistics.fmean(one.reward for one in recent)},
        )
        pooled = {g: added for g, added in batch.pooled.items() if f"pool-{g}" not in result.unused}
        await store.add_version(record, ids, result.unused, pooled)
        self._log.info(
            "update", version=record.number, staleness=record.staleness, **record.metrics
        )
        for sign, message in self._watch.new_signs(record.metrics).items():
            self._log.warning("collapse", sign=sign, message=message)
        return True

    def _note_empty_update(self, reasons: str) -> None:
        self._empty_updates += 1
        self._log.warning("unusable", message=f"Every step of an update was set aside ({reasons}).")
        if self._empty_updates >= _EMPTY_UPDATES_TO_STOP:
            raise Fault(
                f"{self._empty_updates} updates in a row trained on nothing ({reasons}). Raise "
                "train.max_length for long steps, or lower train.learning_rate for non-finite ones."
            )
