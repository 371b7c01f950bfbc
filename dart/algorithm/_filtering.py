"""Group filtering: which groups are worth an update. `dart/learn/_group_filter.py` applies it."""

from collections.abc import Sequence

from dart.algorithm._advantage import returns_by_step
from dart.records import Episode


def rewards_differ(group: Sequence[Episode]) -> bool:
    """dart's filter, `data.drop_no_signal`: train on a group only if its rewards differ.

        keep = max(R) > min(R)

    Equal rewards give every episode an advantage of 0 under dart's own advantages, so the group
    would take a place in an update and add no gradient. With step rewards, it is enough that what
    is earned from some step on differs.
    """
    return any(len(set(returns)) > 1 for returns in returns_by_step(group))
