"""What became of scored episodes, and whether those dropped differ from those trained on."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, func

from dart.records import Fate
from dart.store._rows import RunRows
from dart.store._tables import SAME_GROUP, episodes, groups

_ORDER = ("trained", "waiting", "stale", "filtered")
_EVALUATION = ("filtered", "evaluation")
_ENOUGH_EPISODES = 10
_STANDARD_ERRORS = 3  # not 2, since the episodes of a group resemble each other


@dataclass
class _Moments:
    n: int = 0
    total: float = 0
    squares: float = 0

    def add(self, n: int, total: float, squares: float) -> None:
        self.n += n
        self.total += float(total)
        self.squares += float(squares)

    @property
    def mean(self) -> float:
        return self.total / self.n

    def differs_from(self, other: "_Moments") -> bool:
        if min(self.n, other.n) < _ENOUGH_EPISODES:
            return False
        variance = sum(max(one.squares / one.n - one.mean**2, 0) / one.n for one in (self, other))
        return abs(self.mean - other.mean) > _STANDARD_ERRORS * math.sqrt(variance) + 1e-9


def read_fates(db: Connection, rows: RunRows) -> tuple[list[Fate], list[str]]:
    """Also gives a sentence for each skew."""
    keys = (groups.c.split, groups.c.state, episodes.c.unused)
    sums = [func.sum(v) for c in (episodes.c.length, episodes.c.reward) for v in (c, c * c)]
    query = rows.select(groups, *keys, func.count(), *sums).join(episodes, SAME_GROUP)
    found: dict[Any, tuple[_Moments, _Moments]] = defaultdict(lambda: (_Moments(), _Moments()))
    for row in db.execute(query.where(episodes.c.outcome == "scored").group_by(*keys)):
        steps, rewards = found[_fate(*row[:3])]
        steps.add(*row[3:6])
        rewards.add(row[3], *row[6:])
    order = sorted(found, key=lambda key: (_ORDER.index(key[0]), key == _EVALUATION, key[1]))
    fates = [Fate(k[0], k[1], found[k][0].n, found[k][0].mean, found[k][1].mean) for k in order]
    trained = found["trained", ""]
    dropped = [key for key in order if key[0] in ("stale", "filtered") and key != _EVALUATION]
    return fates, [
        text for key in dropped for text in _skews(key[1] or key[0], found[key], trained)
    ]


def _fate(split: str, state: str, unused: str | None) -> tuple[str, str]:
    if split == "eval":
        return _EVALUATION
    if state in ("open", "complete", "ready"):
        return "waiting", ""
    if state in ("trained", "stale") and not unused:
        return state, ""
    return "filtered", unused or state


def _skews(
    name: str, dropped: tuple[_Moments, _Moments], trained: tuple[_Moments, _Moments]
) -> Iterator[str]:
    words = (("shorter", "longer"), ("worse", "better"))
    for theirs, ours, (less, more) in zip(dropped, trained, words, strict=True):
        if theirs.differs_from(ours):
            how = more if theirs.mean > ours.mean else less
            yield f"{name.replace('_', ' ')} episodes are {how} than trained ones"
