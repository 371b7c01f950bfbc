"""Staleness: how many versions a trained step may lie behind the weights that it updates.

It is paced when a group begins (`dart/rollout/_admission.py`), so that few groups are wasted. It
is enforced when the learner takes one (`dart/learn/_drop_stale.py`), which is the guarantee.
"""


def is_stale(*, oldest_version: int, learner_version: int, max_staleness: int) -> bool:
    """Whether a group is too old to update `learner_version` with, and is dropped.

        stale = learner_version - oldest_version > max_staleness

    A group is as old as its oldest step, and is kept or dropped whole. Otherwise its long
    episodes, which are mostly failures, would expire first.
    """
    return learner_version - oldest_version > max_staleness


def consuming_version(*, learner_version: int, pending_groups: int, groups_per_update: int) -> int:
    """The version that a group begun now is expected to update.

        version = learner_version + floor(pending_groups / groups_per_update)

    `pending_groups` are ahead of it: under way, or waiting for the learner. Pacing holds the group
    back while `is_stale` is true of this version and the one that the model servers have.
    """
    return learner_version + pending_groups // groups_per_update
