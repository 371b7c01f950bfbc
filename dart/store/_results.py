"""The results of evaluations."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, case, func

from dart._support.stats import Tally, paired_interval, rate_interval
from dart.records import SUCCESS, Change, Evaluation
from dart.store._rows import RunRows
from dart.store._statements import using
from dart.store._tables import SAME_GROUP, episodes, groups


class Trial(Struct, frozen=True, gc=False):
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
    return best_of({version: strict_rate(trials) for version, trials in by_version.items()})


def strict_rate(trials: Sequence[Trial]) -> float:
    return fmean(trial.wins / trial.planned for trial in trials)


def best_of(rates: dict[int, float]) -> int | None:
    return max(filter(None, rates), key=lambda version: (rates[version], version), default=None)


class Results:
    def __init__(self, rows: RunRows) -> None:
        self._rows = rows

    def latest_exam(self, db: Connection) -> str | None:
        exams = self._exams(db)
        if len(exams) < 2:
            return next(iter(exams), None)
        query = self._rows.select(groups, groups.c.exam).join(episodes, SAME_GROUP)
        latest = query.where(groups.c.split == "eval").order_by(episodes.c.started_at.desc())
        found: str | None = db.scalar(latest.limit(1))
        return found

    def trials(self, db: Connection, exam: str | None) -> dict[int, list[Trial]]:
        """By version, in order."""
        return self._trials(db, groups.c.exam == exam, groups.c.eval_version >= 0).get(exam, {})

    def rates(
        self, db: Connection, versions: Collection[int] | None
    ) -> dict[str | None, dict[int, float]]:
        """By exam and version. With None, of every version."""
        version = groups.c.eval_version
        found = self._trials(db, version >= 0 if versions is None else version.in_(versions))
        return {exam: {v: strict_rate(t) for v, t in of.items()} for exam, of in found.items()}

    def _exams(self, db: Connection) -> Sequence[str | None]:
        query = self._rows.select(groups, groups.c.exam).where(groups.c.eval_version >= 0)
        return db.scalars(query.distinct()).all()

    def _trials(
        self, db: Connection, *conditions: ColumnElement[bool]
    ) -> dict[str | None, dict[int, list[Trial]]]:
        outcome = episodes.c.outcome
        facts = (groups.c.exam, groups.c.task_id, groups.c.seed, groups.c.size)
        counted = (outcome == "scored", episodes.c.reward >= SUCCESS, outcome == "fault")
        query = (
            self._rows.select(groups, groups.c.eval_version, *map(func.min, facts))
            .add_columns(*(func.count(case((condition, 1))) for condition in counted))
            .outerjoin(episodes, SAME_GROUP)
            .where(*conditions)
            .group_by(groups.c.eval_version, groups.c.id)
            .order_by(groups.c.eval_version, groups.c.id)
        )
        found: dict[str | None, dict[int, list[Trial]]] = defaultdict(dict)
        query = using(using(query, groups, "version"), episodes, "group")
        for version, exam, *row in db.execute(query).all():
            found[exam].setdefault(version, []).append(Trial(*row))
        return found
