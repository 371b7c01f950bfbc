"""The success that the experience pool adds to a group in which every episode failed."""

import random
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from dart.config import DataConfig
from dart.learn._episodes import episode_without_text, without_prompt_ids
from dart.learn._prefetch import to_trajectory
from dart.learn._requests import Trajectory
from dart.records import Episode, Sample
from dart.store import GroupStats, Imported


def needs_pool(group: GroupStats, data: DataConfig) -> bool:
    """Whether the pool is on, and the group has no success of its own.

    A group from before a change of the settings gets none, since the pool's are from after it.
    """
    return data.pool and not group.outdated and not group.has_success


def success_chooser(group: GroupStats) -> Callable[[list[str]], str]:
    """Chooses among the ids of a task's successes, the same way each time for one group."""
    return random.Random(group.id).choice


def pool_member_id(group_id: str) -> str:
    """The id that a group's added success has in an update."""
    return f"pool-{group_id}"


def pool_trajectory(
    group: GroupStats, success: Episode | Imported, *, beside: Sequence[Trajectory]
) -> Trajectory:
    """The success as the learner takes it, with its record if the group's members have theirs.

    Whatever sampled it is too far away for a ratio to mean anything, so it has no logprobs.
    """
    whole = to_trajectory(success) if isinstance(success, Episode) else success
    samples = [Sample(one.prompt, one.reply, images=one.images) for one in whole.samples]
    siblings = [member.episode for member in beside if member.episode]
    record = without_prompt_ids(pool_episode(success, beside=siblings)) if siblings else None
    step_rewards = success.step_rewards if isinstance(success, Episode) else []
    return Trajectory(pool_member_id(group.id), whole.reward, samples, record, step_rewards)


def pool_episode(success: Episode | Imported, *, beside: Sequence[Episode]) -> Episode:
    """The success as a user's filter or advantage sees it: as the group's last member."""
    sibling = beside[-1]
    if isinstance(success, Imported):
        success = replace(
            episode_without_text("", success.reward, success.samples),
            task_id=sibling.task_id,
            seed=sibling.seed,
            instruction=sibling.instruction,
        )
    return replace(
        success,
        id=pool_member_id(sibling.group_id),
        group_id=sibling.group_id,
        member=sibling.member + 1,
    )
