"""What became of scored episodes, and whether those dropped differ from those trained on."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, case, func

from dart._support.means import UNIT
from dart.records import Fate
from dart.store._group_states import PENDING
from dart.store._rewards import NOT_BINARY, TOTAL
from dart.store._rows import RunRows
from dart.store._tables import episodes, groups

_ORDER = ("trained", "waiting", "stale", "filtered")
_EVALUATION = ("filtered", "evaluation")
_ENOUGH_EPISODES = 10
_STANDARD_ERRORS = 3  # not 2, since the episodes of a group resemble each other
_LARGEST_SQUARED = 1e100


@dataclass
class _Moments:
    n: int = 0
    total: float = 0
    """In units of `UNIT`."""
    squares: float = 0

    def add(self, n: int, total: float, squares: float) -> None:
        self.n += n
        self.total += float(total)
        self.squares += float(squares)

    @property
    def mean(self) -> float:
        return self.total / self.n * UNIT

    def differs_from(self, other: "_Moments") -> bool:
        if min(self.n, other.n) < _ENOUGH_EPISODES:
            return False
        variance = sum(
            max(one.squares / one.n - one.mean * one.mean, 0) / one.n for one in (self, other)
        )
        return abs(self.mean - other.mean) > _STANDARD_ERRORS * math.sqrt(variance) + 1e-9


def read_totals(db: Connection, rows: RunRows, success_at: float) -> Sequence[Any]:
    """Sums over scored episodes, by their task and by what decides their fate.

    They are first added up by group, in the order of an index, which leaves far less to sort.
    """
    length = episodes.c.length
    reward = episodes.c.reward
    bounded = case((func.abs(reward) > _LARGEST_SQUARED, _LARGEST_SQUARED), else_=reward)
    sums = {
        "n": func.count(),
        "wins": func.count(case((reward >= success_at, 1))),
        "steps": func.sum(length),
        "steps_squared": func.sum(length * length),
        "reward": TOTAL,
        "not_binary": NOT_BINARY,
        "reward_squared": func.sum(bounded * bounded),
    }
    own = (episodes.c.group_id, episodes.c.unused)
    query = rows.select(episodes, *own, *(total.label(name) for name, total in sums.items()))
    each = query.where(episodes.c.outcome == "scored").group_by(*own).subquery()
    keys = (groups.c.split, groups.c.state, each.c.unused, groups.c.task_id)
    totals = rows.select(groups, *keys, *(func.sum(each.c[name]).label(name) for name in sums))
    return db.execute(totals.join(each, each.c.group_id == groups.c.id).group_by(*keys)).all()


def to_fates(totals: Sequence[Any]) -> tuple[list[Fate], list[str]]:
    """The fates of `read_totals`, and a sentence for each way that dropped episodes differ."""
    found: dict[Any, tuple[_Moments, _Moments]] = defaultdict(lambda: (_Moments(), _Moments()))
    for row in totals:
        steps, rewards = found[fate_of(row.split, row.state, row.unused)]
        steps.add(int(row.n), float(row.steps) / UNIT, row.steps_squared)
        rewards.add(int(row.n), row.reward, row.reward_squared)
    order = sorted(found, key=lambda key: (_ORDER.index(key[0]), key == _EVALUATION, key[1]))
    fates = []
    for fate, reason in order:
        steps, rewards = found[fate, reason]
        fates.append(Fate(fate, reason, steps.n, steps.mean, rewards.mean))
    trained = found["trained", ""]
    dropped = [key for key in order if key[0] in ("stale", "filtered") and key != _EVALUATION]
    skews: list[str] = []
    for fate, reason in dropped:
        skews += _skews(reason or fate, found[fate, reason], trained)
    return fates, skews


def fate_of(split: str, state: str, unused: str | None) -> tuple[str, str]:
    """The fate of a scored episode, and the reason if it was filtered."""
    if split == "eval":
        return _EVALUATION
    if state in PENDING:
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
