"""The results of evaluations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from sqlalchemy import Connection, case, func

from dart._stats import Tally, paired_interval, rate_interval
from dart.records import SUCCESS, Change, Evaluation
from dart.store._rows import RunRows
from dart.store._tables import SAME_GROUP, episodes, groups


@dataclass(frozen=True)
class Trial:
    """One instance of one task, as one version played it."""

    task_id: str
    seed: int
    planned: int
    scored: int
    wins: int
    faults: int
    """Attempts, whether or not a later one was scored."""

    def tally(self, *, strict: bool = False) -> Tally:
        """If `strict`, an episode that was never scored counts as a failure."""
        return Tally(self.wins, self.planned if strict else self.scored)


def compare(before: Sequence[Trial], after: Sequence[Trial], *, strict: bool) -> Change | None:
    earlier = {(trial.task_id, trial.seed): trial.tally(strict=strict) for trial in before}
    both = ((earlier.get((t.task_id, t.seed)), t.tally(strict=strict)) for t in after)
    pairs = [(first, second) for first, second in both if first and first.n and second.n]
    return Change(len(pairs), *paired_interval(pairs)) if pairs else None


def to_evaluation(version: int, trials: Sequence[Trial]) -> Evaluation | None:
    if not (tallies := [trial.tally() for trial in trials if trial.scored]):
        return None
    counts = sum(trial.scored for trial in trials), sum(trial.planned for trial in trials)
    return Evaluation(version, *counts, *rate_interval(tallies))


def best_version(by_version: dict[int, list[Trial]]) -> int | None:
    """Of the trained ones. What is not scored counts against a version, and a tie for the newer."""
    rates = {v: fmean(t.wins / t.planned for t in trials) for v, trials in by_version.items()}
    return max(filter(None, rates), key=lambda version: (rates[version], version), default=None)


class Results:
    def __init__(self, rows: RunRows) -> None:
        self._rows = rows

    def latest_exam(self, db: Connection) -> str | None:
        query = self._rows.select(groups, groups.c.exam).join(episodes, SAME_GROUP)
        latest = query.where(groups.c.split == "eval").order_by(episodes.c.started_at.desc())
        found: str | None = db.scalar(latest.limit(1))
        return found

    def trials(self, db: Connection, exam: str | None) -> dict[int, list[Trial]]:
        """By version, in order."""
        outcome = episodes.c.outcome
        facts = (groups.c.eval_version, groups.c.task_id, groups.c.seed, groups.c.size)
        counted = (outcome == "scored", episodes.c.reward >= SUCCESS, outcome == "fault")
        query = (
            self._rows.select(groups, *map(func.min, facts))
            .add_columns(*(func.count(case((condition, 1))) for condition in counted))
            .outerjoin(episodes, SAME_GROUP)
            .where(groups.c.split == "eval", groups.c.exam == exam)
            .group_by(groups.c.id)
        )
        by_version = defaultdict(list)
        for version, *row in db.execute(query):
            by_version[version].append(Trial(*row))
        return dict(sorted(by_version.items()))

    def versions_to_keep(self, db: Connection) -> set[int]:
        """The best of each exam, and those whose evaluation is under way."""
        columns = (groups.c.exam, groups.c.eval_version, groups.c.state)
        query = self._rows.select(groups, *columns).where(groups.c.split == "eval").distinct()
        rows = db.execute(query).all()
        best = (best_version(self.trials(db, exam)) for exam in {row.exam for row in rows})
        return {row.eval_version for row in rows if row.state == "open"} | {*filter(None, best)}
