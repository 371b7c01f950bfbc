"""The success that the experience pool adds to a group in which every episode failed."""

import random
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from dart.config import DataConfig
from dart.learn._prefetch import to_trajectory
from dart.learn._requests import Trajectory
from dart.records import SUCCESS, Episode, Sample, Step
from dart.store import GroupStats, Imported


def needs_pool(group: GroupStats, data: DataConfig) -> bool:
    """Whether the pool is on, and the group has no success of its own."""
    return data.pool and group.highest_reward < SUCCESS


def success_chooser(group: GroupStats) -> Callable[[list[str]], str]:
    """Chooses among the ids of a task's successes, the same way each time for one group."""
    return random.Random(group.id).choice


def pool_member_id(group_id: str) -> str:
    """The id that a group's added success has in an update."""
    return f"pool-{group_id}"


def pool_trajectory(
    group: GroupStats, success: Episode | Imported, *, with_episode: bool
) -> Trajectory:
    """The success as the learner takes it.

    Whatever sampled it is too far away for a ratio to mean anything, so it has no logprobs.
    """
    if isinstance(success, Imported):
        whole = Trajectory("", success.reward, success.samples)
    else:
        whole = to_trajectory(success, with_episode=with_episode)
    samples = [Sample(one.prompt, one.reply, images=one.images) for one in whole.samples]
    return replace(whole, id=pool_member_id(group.id), samples=samples)


def pool_episode(success: Episode | Imported, *, beside: Sequence[Episode]) -> Episode:
    """The success as a filter sees it. The steps of an imported one have token ids, and no text."""
    if isinstance(success, Episode):
        return success
    sibling = beside[-1]
    return Episode(
        id=pool_member_id(sibling.group_id),
        task_id=sibling.task_id,
        split="train",
        group_id=sibling.group_id,
        member=sibling.member + 1,
        seed=sibling.seed,
        started_at=0,
        instruction=sibling.instruction,
        outcome="scored",
        reward=success.reward,
        steps=[_imported_step(sample) for sample in success.samples],
    )


def _imported_step(sample: Sample) -> Step:
    return Step(
        reply="",
        policy_version=0,
        token_ids=sample.reply,
        logprobs=[],
        prompt_token_ids=sample.prompt,
        finish_reason="stop",
        started_at=0,
        ended_at=0,
        prompt=[],
    )
