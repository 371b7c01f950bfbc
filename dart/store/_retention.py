"""Keeps a run's screenshots and steps within `store.keep_gib`."""

from typing import TYPE_CHECKING

from anyio.abc import TaskStatus

from dart.config import Config
from dart.store._store import Store

if TYPE_CHECKING:  # slow to load, and reading a run needs no log
    from structlog.typing import FilteringBoundLogger

_GIB = 2**30
# A pass reads all that is kept, so it runs once for each tenth that is written. The last tenth
# is room for what arrives meanwhile.
_BETWEEN_PASSES = 0.1
_AFTER_A_PASS = 0.8


async def keep_within_limit(
    config: Config, store: Store, log: "FilteringBoundLogger", *, task_status: TaskStatus[None]
) -> None:
    assert config.store.keep_gib
    limit = config.store.keep_gib * _GIB
    pins = store.folder.pins
    due = 0.0
    warned = False
    task_status.started()
    while True:
        changed = store.changes.subscribe()
        if pins.written >= due:
            due = pins.written + limit * _BETWEEN_PASSES
            done = await store.pruner.prune(
                limit * _AFTER_A_PASS, training=bool(config.train), pooling=config.data.pool
            )
            if done.episodes:
                log.info("pruned", episodes=done.episodes, bytes_left=done.bytes_left)
            if done.bytes_left > limit * _AFTER_A_PASS and not warned:
                warned = True
                message = (
                    f"The learner and the pool still need {done.bytes_left / _GIB:.3g} GiB, which "
                    f"is kept, so no other episode is. Raise store.keep_gib from "
                    f"{config.store.keep_gib:g}."
                )
                log.warning("over_limit", message=message)
        await changed.wait()
