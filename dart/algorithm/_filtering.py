"""Group filtering: which groups are worth an update. `dart/learn/_group_filter.py` applies it."""

from collections.abc import Sequence

from dart.records import Episode


def rewards_differ(group: Sequence[Episode]) -> bool:
    """dart's filter, `data.drop_no_signal`: train on a group only if its rewards differ.

        keep = max(R) > min(R)

    Equal rewards give every episode an advantage of 0 under dart's own advantages, so the group
    would take a place in an update and add no gradient.
    """
    return len({episode.reward for episode in group}) > 1
