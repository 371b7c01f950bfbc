"""Carries each new version from the store to the model servers."""

from functools import partial

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.retries import note_retry
from dart._support.runtime import runtime
from dart.actors import Fault
from dart.config import Config, ConfigError
from dart.policy import Policy, Weights
from dart.store import Store

_FAILURES_TO_REPORT = 3


async def publish_versions(
    config: Config,
    store: Store,
    policy: Policy,
    log: FilteringBoundLogger,
    *,
    task_status: TaskStatus[None],
) -> None:
    """Publish each new version, and delete the checkpoints that are no longer needed.

    It is ready once the servers have the newest version, so a resumed run samples from no older.
    """
    assert config.train is not None
    if weights := await _unpublished(store, policy):
        await policy.publish(weights)
    task_status.started()
    while True:
        changed = store.changes.subscribe()
        weights = await _unpublished(store, policy)
        # An evaluation would have the servers swap its own full weights back in.
        if weights and not (weights.checkpoint and await store.is_evaluating()):
            loads = await _publish_patiently(policy, weights, config.run.outage_timeout, log)
            log.info("published", version=weights.version, name=weights.name, loads=loads)
            prune = partial(
                store.folder.remove_checkpoints,
                below=weights.version + 1 - config.train.keep_checkpoints,
                keep=await store.versions_to_keep(),
            )
            await runtime().on_disk(prune)
        await changed.wait()


async def _unpublished(store: Store, policy: Policy) -> Weights | None:
    """The newest version's weights, unless the servers have them already."""
    newest = (await store.backlog()).version
    if newest <= policy.current.version:
        return None
    checkpoint = store.folder.checkpoint(newest)
    if not checkpoint.is_dir():
        raise ConfigError(f"{checkpoint}: is missing. Restore it, or choose another run.dir.")
    return policy.trained(newest, (await store.version(newest)).name, checkpoint)


async def _publish_patiently(
    policy: Policy, weights: Weights, patience: float, log: FilteringBoundLogger
) -> dict[str, tuple[float, float]]:
    """Keep trying for `patience` seconds. Gives when each server's load began and ended."""
    give_up = anyio.current_time() + patience
    delays = backoff(0.5, 4)
    failures = 0
    while True:
        try:
            return await policy.publish(weights)
        except Fault as fault:
            if not fault.retryable or anyio.current_time() >= give_up:
                raise Fault(
                    f"version {weights.version} could not be published", boundary="policy"
                ) from fault
            note_retry(fault, "policy")
            failures += 1
            if failures == _FAILURES_TO_REPORT:
                log.warning("publish_failed", message=f"Version {weights.version} waits: {fault}")
        await anyio.sleep(next(delays))
