"""Records each update's result: a new version, or groups that were of no use."""

from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import Fault
from dart.algorithm._plugins import Plugin
from dart.config import Config, names_code
from dart.learn._batches import Batch
from dart.learn._collapse import CollapseWatch, reward_metrics
from dart.learn._memory import MEMORY_ADVICE
from dart.learn._pool_members import pool_member_id
from dart.learn._requests import Updated
from dart.records import GroupState, Version
from dart.store import Store

_RECENT_EPISODES = 100
_EMPTY_UPDATES_TO_STOP = 3
_ADVICE_BY_REASON = {
    "too_long_for_teacher": "Give the teacher a longer context, or shorten the prompts.",
    "out_of_memory": MEMORY_ADVICE,
}
_USUAL_ADVICE = (
    "Raise train.max_length for long steps, or lower train.learning_rate for non-finite ones."
)


@dataclass(frozen=True)
class FinishedUpdate:
    """An update that the learner has answered."""

    batch: Batch
    version: int
    """Of the weights before it."""
    started_at: float
    result: Updated


class VersionRecorder:
    """Writes to the store and the log, and stops a run whose updates keep training on nothing."""

    def __init__(
        self, config: Config, store: Store, log: FilteringBoundLogger, plugins: list[Plugin]
    ) -> None:
        """What `plugins` report joins the metrics of the next version."""
        assert config.train is not None
        self._store = store
        self._log = log
        self._plugins = plugins
        self._watch = CollapseWatch(own_loss=names_code(config.train.loss))
        self._empty_updates = 0

    async def add_version(self, update: FinishedUpdate, digest: str) -> None:
        """Record an update whose checkpoint is whole."""
        self._empty_updates = 0
        batch = update.batch
        result = update.result
        metrics = result.metrics | await self._own_metrics(batch)
        record = Version(
            number=update.version + 1,
            name=f"dart-v{update.version + 1}-{digest}",
            started_at=update.started_at,
            ended_at=runtime().now(),
            episodes=sum(map(len, batch.groups)) - len(result.unused),
            staleness=update.version - min(group.oldest_version for group in batch.stats),
            metrics=metrics,
        )
        pooled = {
            group_id: success_id
            for group_id, success_id in batch.pooled.items()
            if pool_member_id(group_id) not in result.unused
        }
        advantages = {
            group_id: {one.id: result.advantages.get(one.id, []) for one in members}
            for group_id, members in zip(batch.ids, batch.groups, strict=True)
            if result.advantages
        }
        await self._store.add_version(record, batch.ids, result.unused, pooled, advantages)
        self._log.info("update", version=record.number, staleness=record.staleness, **metrics)
        for sign, message in self._watch.new_signs(metrics).items():
            self._log.warning("collapse", sign=sign, message=message)

    async def drop_batch(self, batch: Batch, result: Updated) -> None:
        """Record an update that changed no weights. Several in a row are a fault."""
        state: GroupState = "non_finite" if result.metrics.get("skipped_steps") else "unusable"
        await self._store.mark_groups(batch.ids, state, result.unused)
        reasons = sorted(set(result.unused.values()))
        listed = ", ".join(reasons)
        self._log.warning("unusable", message=f"Every step of an update was set aside ({listed}).")
        self._empty_updates += 1
        if self._empty_updates >= _EMPTY_UPDATES_TO_STOP:
            advice = next(filter(None, map(_ADVICE_BY_REASON.get, reasons)), _USUAL_ADVICE)
            raise Fault(
                f"{self._empty_updates} updates in a row trained on nothing ({listed}). {advice}"
            )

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
