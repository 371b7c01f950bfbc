"""Step selection: which of an update's steps are trained on, and how much each one counts."""

import math
import random
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Literal

_TIE = 1e-4
"""Entropies this close, relative to their size, differ only by rounding."""


def steps_over_cap(count: int, cap: int, rng: random.Random) -> list[int]:
    """The indices of the steps to leave out for `train.max_samples`.

    They are max(count - cap, 0) of the `count` steps, chosen uniformly at random.
    """
    return rng.sample(range(count), max(count - cap, 0))


def low_entropy_steps(entropies: Sequence[float], share: float) -> list[int]:
    """The indices of a group's steps to leave out for `data.entropy_share`.

        keep = ceil(share * steps), and at least 1

    A step is left out if its mean token entropy is below the `keep`-th highest. Steps that tie
    with that one stay, as a group's first steps often do.
    """
    if not entropies:
        return []
    keep = max(math.ceil(share * len(entropies) - 1e-9), 1)
    threshold = sorted(entropies, reverse=True)[keep - 1] * (1 - _TIE)
    return [index for index, entropy in enumerate(entropies) if entropy < threshold]


def loss_weights(
    lengths: Sequence[int],
    episodes: Sequence[Hashable],
    average: Literal["episode", "sequence", "token", "sum"],
) -> list[float]:
    """Return, for each step, the weight in the loss of each token of its reply.

        w = 1 / (number of units * reply tokens in the step's unit)

    `lengths` are the replies' lengths, and `episodes` says which episode each belongs to. A unit
    is an episode, a reply or the whole mini-batch, as `train.average` says. The weights of all
    tokens add up to 1, except with "sum", which is Dr. GRPO's and ignores lengths:

        w = 1 / number of episodes
    """
    if average == "sum":
        count = len(set(episodes))
        return [1 / count for _ in lengths]
    units_by_average: dict[str, Sequence[Hashable]] = {
        "episode": episodes,
        "sequence": range(len(lengths)),
        "token": [0] * len(lengths),
    }
    units = units_by_average[average]
    tokens = Counter[Hashable]()
    for unit, length in zip(units, lengths, strict=True):
        tokens[unit] += length
    return [1 / (len(tokens) * tokens[unit]) for unit in units]
