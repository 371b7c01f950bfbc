"""Mean rewards on any scale, their 95% intervals, and the means of their components.

An interval is Student's, over instances, since the episodes of one instance are not independent.
Two instances are added first, at the lowest and the highest reward seen, so that a few like
results do not pass for certainty.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from dart._support.stats import Tally, rate_interval, student_t

UNIT = 2.0**40
"""Running totals are in this unit, so that none overflows. Dividing by it rounds nothing."""


class Rewards(NamedTuple):
    """The rewards of one instance of one task."""

    n: int
    mean: float
    lowest: float
    highest: float
    are_binary: bool
    """Whether each is 0 or 1."""

    @classmethod
    def of(cls, rewards: Sequence[float]) -> "Rewards":
        """Sum up one or more rewards."""
        mean = weighted_mean(rewards, [1] * len(rewards))
        return cls(len(rewards), mean, min(rewards), max(rewards), set(rewards) <= {0, 1})


class Mean(NamedTuple):
    """A mean with its interval. Equal rewards show no scale, and so have none."""

    value: float
    low: float | None
    high: float | None


class RecentRewards(NamedTuple):
    """What a live run shows of its newest episodes."""

    mean: Mean
    scores: dict[str, float]
    are_binary: bool
    """Whether every reward since the start is 0 or 1."""


def weighted_mean(values: Sequence[float], weights: Sequence[float]) -> float:
    """It does not overflow, even for the largest floats."""
    unit = _unit(values)
    total = math.fsum(value / unit * weight for value, weight in zip(values, weights, strict=True))
    return _finite(total / math.fsum(weights) * unit)


def instance_mean(instances: Sequence[Rewards]) -> Mean:
    """Each instance counts the same. Rewards of 0 or 1 get the interval of a success rate."""
    if all(one.are_binary for one in instances):
        return Mean(*rate_interval([Tally(round(one.mean * one.n), one.n) for one in instances]))
    return _mean(instances, [1] * len(instances))


def episode_mean(instances: Sequence[Rewards]) -> Mean:
    """Each episode counts the same."""
    return _mean(instances, [one.n for one in instances])


def paired_mean(pairs: Sequence[tuple[Rewards, Rewards]]) -> tuple[float, float, float]:
    """The mean of second minus first, with the widest gain and loss added for its interval."""
    lowest, highest = reward_range([one for pair in pairs for one in pair])
    unit = _unit([lowest, highest])
    differences = [second.mean / unit - first.mean / unit for first, second in pairs]
    widest = highest / unit - lowest / unit
    low, high = _interval([*differences, widest, -widest], [1] * (len(pairs) + 2))
    if all(one.are_binary for pair in pairs for one in pair):
        low, high = max(low, -1), min(high, 1)
    mean = math.fsum(differences) / len(pairs)
    return _finite(mean * unit), _finite(low * unit), _finite(high * unit)


def reward_range(instances: Sequence[Rewards]) -> tuple[float, float]:
    """The lowest and the highest reward. While each is 0 or 1, both are taken to be possible."""
    if all(one.are_binary for one in instances):
        return 0, 1
    return min(one.lowest for one in instances), max(one.highest for one in instances)


def component_means(weighted: Iterable[tuple[Mapping[str, float], float]]) -> dict[str, float]:
    """Each component's mean over the episodes that have it, from their scores and weights."""
    totals = defaultdict[str, float](float)
    weights = defaultdict[str, float](float)
    for scores, weight in weighted:
        for name, value in scores.items():
            totals[name] += value / UNIT * weight
            weights[name] += weight
    return {name: _finite(totals[name] / weights[name] * UNIT) for name in sorted(totals)}


def _mean(instances: Sequence[Rewards], weights: Sequence[float]) -> Mean:
    lowest, highest = reward_range(instances)
    if lowest == highest:
        return Mean(lowest, None, None)
    means = [one.mean for one in instances]
    unit = _unit([lowest, highest])
    usual = math.fsum(weights) / len(weights)
    padded = [value / unit for value in (*means, lowest, highest)]
    low, high = _interval(padded, [*weights, usual, usual])
    return Mean(weighted_mean(means, weights), _finite(low * unit), _finite(high * unit))


def _interval(values: Sequence[float], weights: Sequence[float]) -> tuple[float, float]:
    """Around the weighted mean of independent values."""
    count = len(values)
    centre = weighted_mean(values, weights)
    errors = (weight * (value - centre) for value, weight in zip(values, weights, strict=True))
    standard_error = math.hypot(*errors) / math.fsum(weights) * math.sqrt(count / (count - 1))
    reach = student_t(count - 1) * standard_error
    return centre - reach, centre + reach


def _unit(values: Iterable[float]) -> float:
    """A power of two near the largest. Dividing by it rounds nothing."""
    return math.ldexp(0.5, math.frexp(max(map(abs, values)))[1])


def _finite(value: float) -> float:
    return max(min(value, sys.float_info.max), -sys.float_info.max)
