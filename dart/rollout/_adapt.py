"""Fits a group's size and step limit to how its task has gone of late."""

from msgspec.structs import replace

from dart.algorithm import dynamic_group_size, dynamic_step_limit
from dart.algorithm._task_choice import GROUPS_REMEMBERED
from dart.config import Config
from dart.records import Group
from dart.store import Store


async def adapt_group(group: Group, config: Config, store: Store) -> Group:
    """Apply `data.dynamic_rollouts` and `data.dynamic_steps` to a group that has not begun."""
    data = config.data
    if not (data.dynamic_rollouts or data.dynamic_steps):
        return group
    full = config.rollout.group_size
    success_at = config.rollout.success_at
    recent = await store.history.recent(GROUPS_REMEMBERED * full, group.task_id)
    if data.dynamic_rollouts:
        size = dynamic_group_size(
            recent,
            full=full,
            smallest=data.min_group_size,
            easy_above=data.easy_above,
            success_at=success_at,
        )
        group = replace(group, size=size)
    if data.dynamic_steps:
        limit = dynamic_step_limit(
            recent, group_size=full, margin=data.step_margin, success_at=success_at
        )
        if limit is not None and config.osworld.upstream_rules:
            limit += 1  # under those rules the last step has no reply
        group = replace(group, max_steps=limit)
    return group
