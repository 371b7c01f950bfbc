"""The learning rate over a run."""

import math
from typing import Literal


def learning_rate_factor(
    version: int, schedule: Literal["constant", "linear", "cosine"], *, warmup: int, updates: int
) -> float:
    """The share of `train.learning_rate` for the update that starts from `version`.

        (version + 1) / (warmup + 1)      in the first `warmup` updates
        1 - p                             linear, with p = (version - warmup) / (updates - warmup)
        (1 + cos(pi p)) / 2               cosine

    So the rate would reach 0 just after the last of the run's `updates`.
    """
    if version < warmup:
        return (version + 1) / (warmup + 1)
    if schedule == "constant":
        return 1
    progress = min((version - warmup) / (updates - warmup), 1)
    if schedule == "linear":
        return 1 - progress
    return (1 + math.cos(math.pi * progress)) / 2
