"""Gathers the groups of the next update: fresh ones, some with a success from the pool."""

import statistics
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import anyio

from dart.actors import Fault
from dart.config import Config, names_code
from dart.learn._chains import chained_tokens
from dart.learn._drop_stale import drop_stale_groups
from dart.learn._group_filter import GroupFilter
from dart.learn._pool_members import needs_pool, pool_trajectory, success_chooser
from dart.learn._prefetch import GroupPrefetcher
from dart.learn._requests import Trajectory, images_of
from dart.learn.teacher import Teacher
from dart.records import Episode, Image
from dart.store import GroupStats, Imported, Store

Prepare = Callable[[list[list[Image]]], Awaitable[None]]
"""Has the learner encode these episodes' images."""

_RECENT_GROUPS = 32


@dataclass
class Batch:
    """The groups of one update."""

    stats: list[GroupStats] = field(default_factory=list)
    groups: list[list[Trajectory]] = field(default_factory=list)
    """The members of each group, in the order of `stats`."""
    pooled: dict[str, str] = field(default_factory=dict)
    """For each group that the pool added to, the id of what it added."""
    tokens: int = 0
    """Counted only under `train.update_tokens`."""
    is_full: bool = False

    @property
    def ids(self) -> list[str]:
        """Its groups' ids."""
        return [group.id for group in self.stats]


class Batcher:
    """Turns the store's ready groups into batches, with the oldest first."""

    def __init__(
        self,
        config: Config,
        store: Store,
        group_filter: GroupFilter,
        teacher: Teacher | None,
        prepare: Prepare | None = None,
    ) -> None:
        assert config.train is not None
        self._train = config.train
        self._data = config.data
        self._store = store
        self._filter = group_filter
        self._teacher = teacher
        self._prepare = prepare
        self._prepared: set[str] = set()
        self._in_use: set[str] = set()
        """Groups that an update has taken. The store calls them ready until it has its version."""
        self._tokens: dict[str, int] = {}
        """Of each waiting group that has been counted."""
        self._recent_tokens: deque[int] = deque(maxlen=_RECENT_GROUPS)
        self._prefetcher = GroupPrefetcher(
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
                if batch.is_full:
                    break  # a later, shorter group must not go first, or long ones would go stale
                self._filter.forget([group.id])
        self._in_use.update(batch.ids)
        self._prepared.clear()
        return batch

    def release(self, batch: Batch) -> None:
        """The store has recorded what became of these groups."""
        self._in_use.difference_update(batch.ids)

    async def prefetch_during_update(self) -> None:
        """Read the next update's groups until cancelled. After a fault, they are read again."""
        while True:
            changed = self._store.changes.subscribe()
            with suppress(Fault):
                await self._prefetcher.prefetch((await self._ready_groups())[0])
            await changed.wait()

    async def _fresh_groups(self, version: int) -> list[GroupStats]:
        """Wait until an update's worth of fresh groups is ready, or the run's last ones are."""
        store = self._store
        while True:
            changed = store.changes.subscribe()
            backlog = await store.backlog()
            ready, in_use = await self._ready_groups()
            if stale := await drop_stale_groups(store, ready, version, self._train.max_staleness):
                self._filter.forget(stale)
                continue
            await self._prefetcher.prefetch(ready)
            await self._count_tokens(ready[: self._train.groups_per_update])
            wanted = store.groups_that_fit or self._train.groups_per_update
            are_the_last = backlog.draining and len(ready) + in_use == backlog.pending
            if len(ready) >= wanted or (ready and are_the_last):
                return ready[: self._train.groups_per_update]
            if not await self._prepare_one_of(ready):
                await changed.wait()

    async def _ready_groups(self) -> tuple[list[GroupStats], int]:
        """The groups that wait for an update, and how many more only wait to be recorded."""
        in_use = set(self._in_use)  # a group may be released while the store is being read
        ready = await self._store.waiting("ready")
        free = [group for group in ready if group.id not in in_use]
        return free, len(ready) - len(free)

    async def _prepare_one_of(self, ready: list[GroupStats]) -> bool:
        """Have the idle learner encode one more group's images. Tell whether there was a group."""
        group = next((one for one in ready if one.id not in self._prepared), None)
        if group is None or self._prepare is None:
            return False
        self._prepared.add(group.id)
        episodes = [images_of(member) for member in await self._prefetcher.members(group.id)]
        if any(episodes):
            await self._prepare(episodes)
        return True

    async def _count_tokens(self, groups: list[GroupStats]) -> None:
        """Also tell the scheduler how many groups fit, so that it begins none too early."""
        cap = self._train.update_tokens
        if not (cap and groups):
            return
        self._tokens = {one.id: self._tokens[one.id] for one in groups if one.id in self._tokens}
        for group in groups:
            if group.id not in self._tokens:
                members = await self._prefetcher.members(group.id)
                self._tokens[group.id] = await _tokens_of(members)
                self._recent_tokens.append(self._tokens[group.id])
        fitting = int(cap / max(statistics.fmean(self._recent_tokens), 1))
        fitting = min(max(fitting, 1), self._train.groups_per_update)
        if fitting != self._store.groups_that_fit:
            self._store.groups_that_fit = fitting
            self._store.changes.notify()

    async def _add_or_drop(self, group: GroupStats, batch: Batch) -> None:
        borrowed = await self._borrow_success(group, batch)
        if borrowed is None:
            state = await self._filter.classify_without_pool(group)
            if state != "ready":
                await self._store.mark_groups([group.id], state)
                return
        members = await self._prefetcher.members(group.id)
        pooled = [pool_trajectory(group, borrowed[1], beside=members)] if borrowed else []
        if self._train.update_tokens:
            tokens = batch.tokens + self._tokens[group.id] + await _tokens_of(pooled)
            if batch.groups and tokens > self._train.update_tokens:
                batch.is_full = True
                return
            batch.tokens = tokens
        if self._teacher:
            members = await self._teacher.with_scores(group.id, members)
        if borrowed:
            batch.pooled[group.id] = borrowed[0]
        batch.stats.append(group)
        batch.groups.append([*members, *pooled])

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


async def _tokens_of(members: list[Trajectory]) -> int:
    tokens = 0
    for member in members:
        tokens += chained_tokens([member])
        await anyio.lowlevel.checkpoint()  # a long episode takes milliseconds
    return tokens
