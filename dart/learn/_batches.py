"""Which groups are trained on, and how much each episode counts."""

import statistics
from collections.abc import Sequence

from anyio.abc import TaskStatus

from dart.config import TrainConfig
from dart.learn._requests import Sample
from dart.records import Episode, GroupState
from dart.store import Store, Waiting


async def sift_groups(store: Store, *, task_status: TaskStatus[None]) -> None:
    """Runs beside the learner, so that a useless group is replaced during an update."""
    task_status.started()
    while True:
        changed = store.changes.subscribe()
        verdicts: dict[GroupState, list[str]] = {}
        for group in await store.waiting("complete"):
            verdicts.setdefault(_verdict(group), []).append(group.id)
        for state, ids in verdicts.items():
            await store.mark_groups(ids, state)
        await changed.wait()


def _verdict(group: Waiting) -> GroupState:
    if group.scored < 2:
        return "too_small"
    return "ready" if group.rewards_differ else "no_signal"


async def next_batch(store: Store, settings: TrainConfig, version: int) -> list[Waiting]:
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
        await changed.wait()


def to_samples(groups: Sequence[Sequence[Episode]]) -> list[Sample]:
    """Rewards are standardised within a group, and every episode weighs the same."""
    samples, episode_count = [], sum(map(len, groups))
    for group in groups:
        rewards = [episode.reward for episode in group if episode.reward is not None]
        mean, spread = statistics.fmean(rewards), statistics.stdev(rewards)
        for episode, reward in zip(group, rewards, strict=True):
            advantage = (reward - mean) / (spread + 1e-6)
            weight = 1 / (episode_count * sum(len(step.token_ids) for step in episode.steps))
            samples += [
                Sample(step.prompt_token_ids, step.token_ids, step.logprobs, advantage, weight)
                for step in episode.steps
            ]
    return samples
