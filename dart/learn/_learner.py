"""The coordinator's side of the learner process."""

import time

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart.actors import open_worker
from dart.config import Config
from dart.learn._batches import next_batch, to_samples
from dart.learn._requests import Load, Update, Updated
from dart.records import Version
from dart.store import Store

_LOAD_TIMEOUT = 3600  # the model may have to be downloaded


async def run_learner(
    config: Config, store: Store, log: FilteringBoundLogger, *, task_status: TaskStatus[None]
) -> None:
    """Every start resumes from the newest version in the store."""
    settings, folder = config.train, store.folder
    assert settings is not None
    version = (await store.backlog()).version
    checkpoint = str(folder.checkpoint(version)) if version else None
    load = Load(config.policy.model, settings, config.run.seed, checkpoint)
    log_file = folder.logs / "learner.log"
    async with open_worker("learner", "dart.learn._worker", log=log_file) as worker:
        await worker.call(load, bool, timeout=_LOAD_TIMEOUT)
        task_status.started()
        while settings.max_updates is None or version < settings.max_updates:
            batch = await next_batch(store, settings, version)
            ids = [group.id for group in batch]
            groups = [await store.scored_episodes(group_id) for group_id in ids]
            request = Update(to_samples(groups), str(folder.checkpoint(version + 1)))
            started_at = time.time()
            result = await worker.call(request, Updated, timeout=settings.timeout)
            if result.digest is None:
                log.warning("non_finite", message="Skipped an update with a non-finite gradient.")
                await store.mark_groups(ids, "non_finite")
                continue
            record = Version(
                number=version + 1,
                name=f"dart-v{version + 1}-{result.digest}",
                started_at=started_at,
                ended_at=time.time(),
                episodes=sum(map(len, groups)),
                staleness=version - min(group.oldest_version for group in batch),
                metrics=result.metrics,
            )
            await store.add_version(record, ids)
            version = record.number
            log.info("update", version=version, staleness=record.staleness, **result.metrics)
    await anyio.sleep_forever()
