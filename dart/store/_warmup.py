"""How far a run's warm-up has come. Its versions are the first ones, and their metrics say so."""

from dataclasses import dataclass

import msgspec
from sqlalchemy import Connection

from dart.records import Version
from dart.store._rows import RunRows
from dart.store._tables import versions

PROGRESS = "warmup_progress"
"""The metric that marks a version of the warm-up: the share that is done, up to 1."""
STEPS = "warmup_steps"
"""The metric with the optimizer steps that the warm-up has taken so far."""


@dataclass(frozen=True)
class WarmupProgress:
    """What the warm-up's newest version says."""

    version: int = 0
    """That version, or 0 if there is none. Reinforcement learning starts from it."""
    steps: int = 0
    share: float = 0

    @classmethod
    def of(cls, version: int, metrics: dict[str, float]) -> "WarmupProgress":
        """Read the metrics of a version of the warm-up."""
        return cls(version, int(metrics[STEPS]), metrics[PROGRESS])


def is_warmup(version: Version) -> bool:
    """Whether the warm-up made this version."""
    return PROGRESS in version.metrics


def load_warmup(connection: Connection, rows: RunRows) -> WarmupProgress:
    """Read how far the warm-up has come."""
    marked = versions.c.metrics.contains(f'"{PROGRESS}":', autoescape=True)
    query = rows.select(versions, versions.c.number, versions.c.metrics).where(marked)
    newest = connection.execute(query.order_by(versions.c.number.desc()).limit(1)).first()
    if newest is None:
        return WarmupProgress()
    return WarmupProgress.of(newest.number, msgspec.json.decode(newest.metrics))
