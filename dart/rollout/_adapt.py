"""Fits a group's size and step limit to how its task has gone of late."""

import math
import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from dart.config import Config
from dart.records import SUCCESS, Group
from dart.store import Played, Store

_GROUPS_REMEMBERED = 4


async def adapt_group(group: Group, config: Config, store: Store) -> Group:
    if not (config.data.dynamic_rollouts or config.data.dynamic_steps):
        return group
    recent = await store.history.recent(_GROUPS_REMEMBERED * group.size, group.task_id)
    return replace(group, size=group_size(config, recent), max_steps=step_limit(config, recent))


def group_size(config: Config, recent: Sequence[Played]) -> int:
    """With groups of 8, mean rewards of 0.6, 0.75, 0.9 and 1 give DART's 8, 5, 3 and 2."""
    full, data = config.rollout.group_size, config.data
    if not data.dynamic_rollouts or len(recent) < full:
        return full
    mean = statistics.fmean(played.reward for played in recent[:full])
    if mean < data.easy_above:
        return full
    return min(max(math.floor((full + 1) / mean - (full - 1) + 1e-9), data.min_group_size), full)


def step_limit(config: Config, recent: Sequence[Played]) -> int | None:
    """The margin lets it creep up, and a whole group's worth of failures lifts it."""
    won = [played.reward >= SUCCESS for played in recent]
    if not (config.data.dynamic_steps and any(won[: config.rollout.group_size])):
        return None
    longest = max(played.steps for played in recent if played.reward >= SUCCESS)
    limit = max(math.ceil(longest * (1 + config.data.step_margin)), longest + 1)
    return limit + config.osworld.upstream_rules  # whose last step has no reply
