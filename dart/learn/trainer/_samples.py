"""Which of an update's steps are trained on, and how much each counts."""

import math
import random
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from dart.learn._requests import Trajectory
from dart.records import Sample


@dataclass(eq=False)
class TrainingSample:
    sample: Sample
    group: int = 0
    trajectory: str = ""
    advantage: float = 0
    weight: float = 0
    """Each reply token's share of the loss. The shares of a mini-batch add up to 1."""
    old_logprobs: list[float] | None = None
    """The logprobs before the update, where a pass of their own was needed."""
    entropy: float = 0
    drop_reason: str = ""


def compute_advantages(
    groups: Sequence[Sequence[Trajectory]], advantage: str
) -> list[TrainingSample]:
    """Advantages come from the whole group, whatever is set aside later."""
    rows = []
    for number, group in enumerate(groups):
        rewards = [
            one.reward for one in group for _ in (one.samples if advantage == "step" else [0])
        ]
        mean = statistics.mean(rewards)
        spread = statistics.stdev(rewards) if len(rewards) > 1 else 1
        rows += [
            TrainingSample(sample, number, one.id, (one.reward - mean) / (spread + 1e-6))
            for one in group
            for sample in one.samples
        ]
    return rows


def kept(rows: Sequence[TrainingSample]) -> list[TrainingSample]:
    return [row for row in rows if not row.drop_reason]


def cap(rows: Sequence[TrainingSample], limit: int, rng: random.Random) -> None:
    for row in rng.sample(rows, max(len(rows) - limit, 0)):
        row.drop_reason = "over_cap"


def keep_high_entropy(rows: Sequence[TrainingSample], share: float) -> None:
    """Steps that tie with the last one kept stay too, as a group's first steps often do."""
    by_group = defaultdict(list)
    for row in rows:
        by_group[row.group].append(row.entropy)
    cuts = {
        group: sorted(values, reverse=True)[max(math.ceil(share * len(values) - 1e-9), 1) - 1]
        for group, values in by_group.items()
    }
    for row in rows:
        if row.entropy < cuts[row.group] * (1 - 1e-4):
            row.drop_reason = "low_entropy"


def mini_batches(
    rows: Sequence[TrainingSample], count: int, rng: random.Random
) -> list[list[TrainingSample]]:
    mixed = rng.sample(rows, len(rows))
    return [mixed[start::count] for start in range(min(count, len(rows)))]


def loss_weights(rows: Sequence[TrainingSample], average: str) -> None:
    def unit(row: TrainingSample) -> object:
        return {"token": None, "sequence": row, "episode": (row.group, row.trajectory)}[average]

    tokens = Counter[object]()
    for row in rows:
        tokens[unit(row)] += len(row.sample.reply)
    for row in rows:
        row.weight = 1 / (len(tokens) * tokens[unit(row)])


def unused_trajectories(rows: Sequence[TrainingSample]) -> dict[str, str]:
    used = {row.trajectory for row in kept(rows)}
    return {row.trajectory: row.drop_reason for row in rows if row.trajectory not in used}
