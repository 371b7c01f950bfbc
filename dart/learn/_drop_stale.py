"""Where a stale group is dropped. This is what guarantees `train.max_staleness`."""

from collections.abc import Sequence

from dart.algorithm import is_stale
from dart.store import GroupStats, Store


async def drop_stale_groups(
    store: Store, ready: Sequence[GroupStats], version: int, max_staleness: int
) -> list[str]:
    """Mark the groups that are too old to update `version` with, and give their ids."""
    stale = [
        group.id
        for group in ready
        if is_stale(
            oldest_version=group.oldest_version,
            learner_version=version,
            max_staleness=max_staleness,
        )
    ]
    if stale:
        await store.mark_groups(stale, "stale")
    return stale
