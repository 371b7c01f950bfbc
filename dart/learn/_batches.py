"""Which groups are trained on, and which get a success from the experience pool."""

import random
from dataclasses import dataclass, field

from anyio.abc import TaskStatus

from dart.config import Config, DataConfig, TrainConfig
from dart.learn._prefetch import GroupPrefetcher, to_trajectory
from dart.learn._requests import Trajectory
from dart.records import SUCCESS, Episode, GroupState, Sample
from dart.store import GroupStats, Imported, Store


@dataclass
class Batch:
    waiting: list[GroupStats] = field(default_factory=list)
    groups: list[list[Trajectory]] = field(default_factory=list)
    pooled: dict[str, str] = field(default_factory=dict)
    """For each group that the pool added to, the id of what it added."""


async def filter_groups(data: DataConfig, store: Store, *, task_status: TaskStatus[None]) -> None:
    """Runs beside the learner, so that a useless group is replaced during an update."""
    task_status.started()
    while True:
        changed = store.changes.subscribe()
        verdicts: dict[GroupState, list[str]] = {}
        for group in await store.waiting("complete"):
            verdicts.setdefault(await classify_group(group, data, store), []).append(group.id)
        for state, ids in verdicts.items():
            await store.mark_groups(ids, state)
        await changed.wait()


async def next_batch(
    store: Store, config: Config, version: int, prefetcher: GroupPrefetcher
) -> Batch:
    assert config.train is not None
    data, batch = config.data, Batch()
    store.history.lent.clear()  # the last update is over
    while not batch.groups:
        for group in await _fresh_groups(store, config.train, version, prefetcher):
            added = None
            if _needs_pool(group, data) and len(batch.pooled) < data.pool_per_update:
                added = await store.history.borrow(group.task_id, random.Random(group.id).choice)
            if _is_dropped(group, data) and not added:
                could_help = await _pool_offers(group, data, store)
                await store.mark_groups([group.id], "pool_full" if could_help else "no_signal")
                continue
            members = await prefetcher.take(group.id)
            if added:
                batch.pooled[group.id] = added
                members.append(_from_pool(group, await store.history.success(added)))
            batch.waiting.append(group)
            batch.groups.append(members)
    return batch


async def classify_group(group: GroupStats, data: DataConfig, store: Store) -> GroupState:
    if group.pruned:
        return "pruned"
    if group.scored < 2:
        return "too_small"
    useless = _is_dropped(group, data) and not await _pool_offers(group, data, store)
    return "no_signal" if useless else "ready"


def _is_dropped(group: GroupStats, data: DataConfig) -> bool:
    return data.drop_no_signal and group.lowest_reward == group.highest_reward


def _needs_pool(group: GroupStats, data: DataConfig) -> bool:
    return data.pool and group.highest_reward < SUCCESS


async def _pool_offers(group: GroupStats, data: DataConfig, store: Store) -> bool:
    return _needs_pool(group, data) and bool(await store.history.successes(group.task_id))


async def _fresh_groups(
    store: Store, settings: TrainConfig, version: int, prefetcher: GroupPrefetcher
) -> list[GroupStats]:
    """Wait for groups to update `version` with. This is what guarantees the staleness bound."""
    while True:
        changed = store.changes.subscribe()
        backlog, ready = await store.backlog(), await store.waiting("ready")
        if stale := [g.id for g in ready if version - g.oldest_version > settings.max_staleness]:
            await store.mark_groups(stale, "stale")
            continue
        is_last = backlog.draining and 0 < len(ready) == backlog.pending
        if is_last or len(ready) >= settings.groups_per_update:
            return ready[: settings.groups_per_update]
        await prefetcher.prefetch(ready)
        await changed.wait()


def _from_pool(group: GroupStats, success: Episode | Imported) -> Trajectory:
    """Whatever sampled it is too far away for a ratio to mean anything, so it has no logprobs."""
    whole = to_trajectory(success) if isinstance(success, Episode) else success
    samples = [Sample(one.prompt, one.reply, images=one.images) for one in whole.samples]
    return Trajectory(f"pool-{group.id}", whole.reward, samples)
