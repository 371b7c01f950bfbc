"""Gathers the groups of the next update: fresh ones, some with a success from the pool."""

from dataclasses import dataclass, field

from dart.config import Config, names_code
from dart.learn._drop_stale import drop_stale_groups
from dart.learn._group_filter import GroupFilter
from dart.learn._pool_members import needs_pool, pool_trajectory, success_chooser
from dart.learn._prefetch import GroupPrefetcher
from dart.learn._requests import Trajectory
from dart.learn.teacher import Teacher
from dart.records import Episode
from dart.store import GroupStats, Imported, Store


@dataclass
class Batch:
    """The groups of one update."""

    stats: list[GroupStats] = field(default_factory=list)
    groups: list[list[Trajectory]] = field(default_factory=list)
    """The members of each group, in the order of `stats`."""
    pooled: dict[str, str] = field(default_factory=dict)
    """For each group that the pool added to, the id of what it added."""


class Batcher:
    """Turns the store's ready groups into batches, with the oldest first."""

    def __init__(
        self, config: Config, store: Store, group_filter: GroupFilter, teacher: Teacher | None
    ) -> None:
        assert config.train is not None
        self._train = config.train
        self._data = config.data
        self._store = store
        self._filter = group_filter
        self._teacher = teacher
        self.prefetcher = GroupPrefetcher(
            store, config.train.groups_per_update, with_episodes=names_code(config.train.advantage)
        )

    async def next_batch(self, version: int) -> Batch:
        """Wait for a batch to update `version` with."""
        self._store.history.lent.clear()  # the last update is over
        batch = Batch()
        while not batch.groups:
            groups = await self._fresh_groups(version)
            for group in groups:
                await self._add_or_drop(group, batch)
            self._filter.forget(group.id for group in groups)
        return batch

    async def _fresh_groups(self, version: int) -> list[GroupStats]:
        """Wait until an update's worth of fresh groups is ready, or the run's last ones are."""
        store = self._store
        wanted = self._train.groups_per_update
        while True:
            changed = store.changes.subscribe()
            backlog = await store.backlog()
            ready = await store.waiting("ready")
            if stale := await drop_stale_groups(store, ready, version, self._train.max_staleness):
                self._filter.forget(stale)
                continue
            are_the_last = backlog.draining and 0 < len(ready) == backlog.pending
            if are_the_last or len(ready) >= wanted:
                return ready[:wanted]
            await self.prefetcher.prefetch(ready)
            await changed.wait()

    async def _add_or_drop(self, group: GroupStats, batch: Batch) -> None:
        borrowed = await self._borrow_success(group, batch)
        if borrowed is None:
            state = await self._filter.classify_without_pool(group)
            if state != "ready":
                await self._store.mark_groups([group.id], state)
                return
        members = await self.prefetcher.take(group.id)
        if self._teacher:
            members = await self._teacher.with_scores(group.id, members)
        if borrowed is not None:
            success_id, success = borrowed
            members.append(pool_trajectory(group, success, beside=members))
            batch.pooled[group.id] = success_id
        batch.stats.append(group)
        batch.groups.append(members)

    async def _borrow_success(
        self, group: GroupStats, batch: Batch
    ) -> tuple[str, Episode | Imported] | None:
        """The success that the pool adds to the group, if any, and its id."""
        if not needs_pool(group, self._data) or len(batch.pooled) >= self._data.pool_per_update:
            return None
        success_id = await self._store.history.borrow(group.task_id, success_chooser(group))
        if success_id is None:
            return None
        success = await self._store.history.success(success_id)
        return (success_id, success) if await self._filter.accepts(group, success) else None
