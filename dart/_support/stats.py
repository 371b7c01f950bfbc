"""95% intervals for success rates, where the episodes of one trial are not independent."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_Z = 1.959964
_SMALL_T = {1: 12.706, 2: 4.303, 3: 3.182}


class Tally(NamedTuple):
    """One instance of one task."""

    wins: int
    n: int


def rate_interval(trials: Sequence[Tally]) -> tuple[float, float, float]:
    """The mean of the trials' rates, and Wilson's interval for the episodes that they are worth."""
    rates, count = [trial.wins / trial.n for trial in trials], len(trials)
    rate, worth = statistics.fmean(rates), float(count)
    if_independent = count**2 / sum(1 / trial.n for trial in trials)
    if if_independent > count > 1 and 0 < rate < 1:
        variance = statistics.variance(rates) / count
        worth = min(rate * (1 - rate) / variance if variance else math.inf, if_independent)
        # The scatter of few trials is itself uncertain.
        worth = max(worth * (_Z / student_t(count - 1)) ** 2, 1)
    centre = (rate * worth + _Z**2 / 2) / (worth + _Z**2)
    reach = _Z * math.sqrt(rate * (1 - rate) * worth + _Z**2 / 4) / (worth + _Z**2)
    return rate, 0.0 if rate == 0 else centre - reach, 1.0 if rate == 1 else centre + reach


def paired_interval(pairs: Sequence[tuple[Tally, Tally]]) -> tuple[float, float, float]:
    """The mean of second minus first, and its interval.

    One trial that is won and one that is lost are added (Bonett and Price), so that a few equal
    differences do not pass for certainty.
    """
    differences = [second.wins / second.n - first.wins / first.n for first, second in pairs]
    mean, padded = statistics.fmean(differences), [*differences, 1, -1]
    centre = statistics.fmean(padded)
    reach = student_t(len(padded) - 1) * statistics.stdev(padded) / math.sqrt(len(padded))
    return mean, max(centre - reach, -1), min(centre + reach, 1)


def pass_at(k: int, trial: Tally) -> float:
    """The chance that k of its episodes, drawn at random, hold a success."""
    return 1 - math.comb(trial.n - trial.wins, k) / math.comb(trial.n, k)


def student_t(freedom: int) -> float:
    """The 97.5% point, by Fisher's expansion."""
    return _SMALL_T.get(freedom) or _Z + 2.3723 / freedom + 2.8225 / freedom**2 + 2.9 / freedom**3
