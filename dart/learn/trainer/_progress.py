"""What the update under way has done so far, and the metrics that follow from it."""

import statistics
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dart.algorithm._plugins import Means
from dart.learn.trainer._samples import TrainingSample, kept


@dataclass
class UpdateProgress:
    """One update's running totals."""

    version: int = 0
    """The version of the weights that it began with."""
    started: float = field(default_factory=time.monotonic)
    losses: list[float] = field(default_factory=list)
    """With `grad_norms`, one for each optimizer step that was taken."""
    grad_norms: list[float] = field(default_factory=list)
    skipped_steps: int = 0
    tokens: int = 0
    packed_samples: int = 0
    merged_samples: int = 0
    work: float = 0
    """With several processes, the estimated cost of the micro-batches of an average one."""
    duration: float = 0
    """Likewise, with its waits for the others."""
    means: Means = field(default_factory=Means)
    scheduled: dict[str, float] = field(default_factory=dict)
    """The settings that change from update to update, for the metrics."""

    def metrics(self, steps: Sequence[TrainingSample], means: dict[str, float]) -> dict[str, float]:
        """The finished update's metrics. `means` are those over all processes."""
        dropped = Counter(f"set_aside_{step.drop_reason}" for step in steps if step.drop_reason)
        balance = {"balance": self.work / self.duration} if self.duration else {}
        return {
            "loss": statistics.fmean(self.losses),
            "grad_norm": max(self.grad_norms),
            **means,
            **self.scheduled,
            "samples": len(kept(steps)),
            "tokens": self.tokens,
            "merged_share": self.merged_samples / self.packed_samples,
            **balance,
            "skipped_steps": self.skipped_steps,
            **dropped,
            "seconds": time.monotonic() - self.started,
        }
