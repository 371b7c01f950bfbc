"""The results of evaluations."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import ColumnElement, Connection, case, func

from dart._support.means import (
    Rewards,
    component_means,
    instance_mean,
    paired_mean,
    reward_range,
    weighted_mean,
)
from dart._support.stats import Tally, paired_interval, rate_interval
from dart.records import Change, Evaluation
from dart.store._rewards import (
    HAS_COMPONENTS,
    REWARD_COLUMNS,
    decode_components,
    has_components,
    to_rewards,
)
from dart.store._rows import RunRows
from dart.store._statements import Query, using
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
    rewards: Rewards | None = None
    """None unless an episode is scored."""
    components: Sequence[Mapping[str, float]] = ()
    """Of each episode that has any."""

    def tally(self, *, strict: bool = False) -> Tally:
        """If `strict`, an episode that was never scored counts as a failure."""
        return Tally(self.wins, self.planned if strict else self.scored)


class Standing(NamedTuple):
    """What decides whether a version is the best."""

    mean_reward: float
    scored_share: float
    lowest_reward: float


def compare(before: Sequence[Trial], after: Sequence[Trial], *, strict: bool) -> Change | None:
    """The change of the success rate."""
    both = (
        (a.tally(strict=strict), b.tally(strict=strict)) for a, b in same_instances(before, after)
    )
    pairs = [(first, second) for first, second in both if first.n and second.n]
    return Change(len(pairs), *paired_interval(pairs)) if pairs else None


def compare_rewards(before: Sequence[Trial], after: Sequence[Trial]) -> Change | None:
    """The change of the mean reward."""
    both = same_instances(before, after)
    pairs = [(a.rewards, b.rewards) for a, b in both if a.rewards and b.rewards]
    return Change(len(pairs), *paired_mean(pairs)) if pairs else None


def same_instances(
    before: Sequence[Trial], after: Sequence[Trial]
) -> Iterator[tuple[Trial, Trial]]:
    """Pair the trials of two evaluations that have one task and one seed."""
    earlier = {(trial.task_id, trial.seed): trial for trial in before}
    for trial in after:
        if first := earlier.get((trial.task_id, trial.seed)):
            yield first, trial


def reward_figures(trials: Sequence[Trial]) -> dict[str, Any]:
    """The fields that reports have for the mean reward and its components, if any is scored."""
    rewards = [trial.rewards for trial in trials if trial.rewards]
    if not rewards:
        return {}
    mean = instance_mean(rewards)
    components = ((scores, 1 / trial.scored) for trial in trials for scores in trial.components)
    return {
        "mean_reward": mean.value,
        "reward_low": mean.low,
        "reward_high": mean.high,
        "scores": component_means(components),
    }


def to_evaluation(version: int, trials: Sequence[Trial]) -> Evaluation | None:
    if not (tallies := [trial.tally() for trial in trials if trial.scored]):
        return None
    counts = sum(trial.scored for trial in trials), sum(trial.planned for trial in trials)
    return Evaluation(version, *counts, *rate_interval(tallies), **reward_figures(trials))


def to_standings(by_version: Mapping[int, Sequence[Trial]]) -> dict[int, Standing]:
    """Of the versions that have a scored episode."""
    standings = {}
    for version, trials in by_version.items():
        if rewards := [trial.rewards for trial in trials if trial.rewards]:
            shares = [trial.scored / trial.planned for trial in trials if trial.rewards]
            mean = weighted_mean([one.mean for one in rewards], shares)
            standings[version] = Standing(mean, sum(shares) / len(trials), reward_range(rewards)[0])
    return standings


def best_version(standings: Mapping[int, Standing]) -> int | None:
    """The trained version with the highest mean reward, and of equals the newest.

    An episode that is not scored counts as the lowest reward up to that version. Later versions
    thus leave the order of earlier ones as it is, so a deleted checkpoint never becomes the best.
    """
    merits = {}
    floor = float("inf")
    for version, (mean, share, lowest) in sorted(standings.items()):
        floor = min(floor, lowest)
        merit = weighted_mean([mean, floor], [share, 1 - share])
        merits[version] = float(f"{merit:.12g}")  # so that rounding breaks no tie
    return max(filter(None, merits), key=lambda version: (merits[version], version), default=None)


class Results:
    def __init__(self, rows: RunRows, success_at: float) -> None:
        self._rows = rows
        self._success_at = success_at

    def trials(self, db: Connection, exam: str | None) -> dict[int, list[Trial]]:
        """By version, in order."""
        conditions = (groups.c.exam == exam, groups.c.eval_version >= 0)
        return self._trials(db, conditions, self._components(db, conditions)).get(exam, {})

    def standings(
        self, db: Connection, versions: Collection[int] | None
    ) -> dict[str | None, dict[int, Standing]]:
        """By exam and version. With None, of every version."""
        version = groups.c.eval_version
        found = self._trials(db, [version >= 0 if versions is None else version.in_(versions)], {})
        return {exam: to_standings(by_version) for exam, by_version in found.items()}

    def _trials(
        self,
        db: Connection,
        conditions: Sequence[ColumnElement[bool]],
        components: Mapping[str, Sequence[Mapping[str, float]]],
    ) -> dict[str | None, dict[int, list[Trial]]]:
        facts = (groups.c.exam, groups.c.task_id, groups.c.seed, groups.c.size)
        counted = (episodes.c.reward >= self._success_at, episodes.c.outcome == "fault")
        query = (
            self._of_groups(conditions, groups.c.eval_version, *map(func.min, facts))
            .add_columns(*(func.count(case((condition, 1))) for condition in counted))
            .add_columns(*REWARD_COLUMNS)
            .group_by(groups.c.eval_version, groups.c.id)
            .order_by(groups.c.eval_version, groups.c.id)
        )
        found: dict[str | None, dict[int, list[Trial]]] = defaultdict(dict)
        for id, version, exam, task_id, seed, size, wins, faults, n, *sums in db.execute(query):
            rewards = to_rewards(n, *sums) if n else None
            trial = Trial(task_id, seed, size, n, wins, faults, rewards, components.get(id, ()))
            found[exam].setdefault(version, []).append(trial)
        return found

    def _components(
        self, db: Connection, conditions: Sequence[ColumnElement[bool]]
    ) -> dict[str, list[dict[str, float]]]:
        """By group."""
        found = defaultdict(list)
        if has_components(db, self._rows):
            query = self._of_groups([*conditions, HAS_COMPONENTS], episodes.c.scores)
            for group_id, text in db.execute(query):
                found[group_id].append(decode_components(text))
        return found

    def _of_groups(self, conditions: Sequence[ColumnElement[bool]], *columns: Any) -> Query:
        """Selects each group's id and then `columns`, with its episodes joined."""
        query = self._rows.select(groups, groups.c.id, *columns).outerjoin(episodes, SAME_GROUP)
        return using(using(query.where(*conditions), groups, "version"), episodes, "group")


def latest_exam(db: Connection, rows: RunRows) -> str | None:
    """The fingerprint of the evaluation that was played last."""
    query = rows.select(groups, groups.c.exam)
    exams: Sequence[str | None] = db.scalars(
        query.where(groups.c.eval_version >= 0).distinct()
    ).all()
    if len(exams) < 2:
        return next(iter(exams), None)
    played = query.join(episodes, SAME_GROUP).where(groups.c.split == "eval")
    found: str | None = db.scalar(played.order_by(episodes.c.started_at.desc()).limit(1))
    return found
