"""Which groups are trained on, and which get a success from the experience pool."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from anyio.abc import TaskStatus

from dart._tokens import PackedIds
from dart.actors import Fault
from dart.agents import images_in
from dart.config import Config, DataConfig, TrainConfig
from dart.learn._requests import Trajectory
from dart.records import SUCCESS, Episode, GroupState, Sample
from dart.store import Imported, Store, Waiting


@dataclass
class Batch:
    waiting: list[Waiting] = field(default_factory=list)
    groups: list[list[Trajectory]] = field(default_factory=list)
    pooled: dict[str, str] = field(default_factory=dict)
    """For each group that the pool added to, the id of what it added."""


async def sift_groups(data: DataConfig, store: Store, *, task_status: TaskStatus[None]) -> None:
    """Runs beside the learner, so that a useless group is replaced during an update."""
    task_status.started()
    while True:
        changed = store.changes.subscribe()
        verdicts: dict[GroupState, list[str]] = {}
        for group in await store.waiting("complete"):
            verdicts.setdefault(await _verdict(group, data, store), []).append(group.id)
        for state, ids in verdicts.items():
            await store.mark_groups(ids, state)
        await changed.wait()


class Shelf:
    """Reads the next update's groups as they become ready, and not all at its start."""

    def __init__(self, store: Store, room: int) -> None:
        self._store, self._room = store, room
        self._groups: dict[str, list[Trajectory]] = {}

    async def stock(self, ready: Sequence[Waiting]) -> None:
        wanted = [group.id for group in ready[: self._room]]
        self._groups = {id: self._groups[id] for id in wanted if id in self._groups}
        for id in wanted:
            if id not in self._groups:
                self._groups[id] = await self._read(id)

    async def stock_beside(self, batch: Batch) -> None:
        """Until it is cancelled. A fault must not cost the update, and `take` reads again."""
        in_use = {group.id for group in batch.waiting}
        while True:
            changed = self._store.changes.subscribe()
            with suppress(Fault):
                ready = await self._store.waiting("ready")
                await self.stock([group for group in ready if group.id not in in_use])
            await changed.wait()

    async def take(self, id: str) -> list[Trajectory]:
        return self._groups.pop(id, None) or await self._read(id)

    async def _read(self, id: str) -> list[Trajectory]:
        return [_trajectory(one) for one in await self._store.scored_episodes(id)]


async def next_batch(store: Store, config: Config, version: int, shelf: Shelf) -> Batch:
    assert config.train is not None
    data, batch = config.data, Batch()
    store.history.lent.clear()  # the last update is over
    while not batch.groups:
        for group in await _fresh_groups(store, config.train, version, shelf):
            helpers = await _pool_offers(group, data, store)
            has_room = len(batch.pooled) < data.pool_per_update
            if _is_dropped(group, data) and not (helpers and has_room):
                await store.mark_groups([group.id], "pool_full" if helpers else "no_signal")
                continue
            members = await shelf.take(group.id)
            if helpers and has_room:
                added = await store.history.borrow(group.task_id, random.Random(group.id).choice)
                batch.pooled[group.id] = added
                members.append(_from_pool(group, await store.history.success(added)))
            batch.waiting.append(group)
            batch.groups.append(members)
    return batch


async def _verdict(group: Waiting, data: DataConfig, store: Store) -> GroupState:
    if group.pruned:
        return "pruned"
    if group.scored < 2:
        return "too_small"
    useless = _is_dropped(group, data) and not await _pool_offers(group, data, store)
    return "no_signal" if useless else "ready"


def _is_dropped(group: Waiting, data: DataConfig) -> bool:
    return data.drop_no_signal and group.lowest_reward == group.highest_reward


async def _pool_offers(group: Waiting, data: DataConfig, store: Store) -> Sequence[str]:
    in_need = data.pool and group.highest_reward < SUCCESS
    return await store.history.successes(group.task_id) if in_need else ()


async def _fresh_groups(
    store: Store, settings: TrainConfig, version: int, shelf: Shelf
) -> list[Waiting]:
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
        await shelf.stock(ready)
        await changed.wait()


def _trajectory(episode: Episode) -> Trajectory:
    assert episode.reward is not None
    samples = [
        Sample(
            PackedIds(step.prompt_token_ids),
            step.token_ids,
            step.logprobs,
            images_in(step.prompt),
            step.policy_version,
        )
        for step in episode.steps
    ]
    return Trajectory(episode.id, episode.reward, samples)


def _from_pool(group: Waiting, success: Episode | Imported) -> Trajectory:
    """Whatever sampled it is too far away for a ratio to mean anything, so it has no logprobs."""
    whole = _trajectory(success) if isinstance(success, Episode) else success
    samples = [Sample(one.prompt, one.reply, images=one.images) for one in whole.samples]
    return Trajectory(f"pool-{group.id}", whole.reward, samples)
