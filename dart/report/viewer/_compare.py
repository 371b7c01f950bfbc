"""Several runs side by side, and the paired difference of two evaluations."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from msgspec import Struct

from dart._support.means import weighted_mean
from dart.records import Change, Evaluation
from dart.report.viewer._paging import number_in, one_page, sorted_by
from dart.report.viewer._run import Run
from dart.report.viewer._setting_differences import setting_differences
from dart.report.viewer._snapshot import Snapshot
from dart.report.viewer._source import Contents, NotFound, Page
from dart.store import Trial, compare, compare_rewards, same_instances, to_evaluation


@dataclass(frozen=True)
class _Side:
    """One evaluation of one run."""

    name: str
    contents: Contents
    evaluation: Evaluation

    @property
    def trials(self) -> Sequence[Trial]:
        return self.contents.trials.get(self.evaluation.version, [])

    def facts(self, paired: Sequence[Trial]) -> Page:
        """Its `evaluation` is of the `paired` trials alone, unless there are none."""
        evaluation = to_evaluation(self.evaluation.version, paired) or self.evaluation
        versions = [one.version for one in self.contents.summary.evals]
        return {"name": self.name, "evaluation": evaluation, "versions": versions}


class _TaskRow(Struct):
    task: str
    instruction: str
    a: float
    b: float
    change: Change | None = None


_ORDERS: dict[str, Callable[[_TaskRow], Any]] = {
    "task": lambda row: row.task,
    "a": lambda row: row.a,
    "b": lambda row: row.b,
    "difference": lambda row: row.b - row.a,
    "size": lambda row: abs(row.b - row.a),
}


def compare_page(runs: Sequence[tuple[Run, Snapshot]], query: Mapping[str, str]) -> Page:
    """`a` and `b` name two runs, and `va` and `vb` their versions. Differences are from `a`."""
    evaluated = {run.name: one.contents for run, one in runs if one.contents.summary.evals}
    is_reward = any(snapshot.contents.measure == "reward" for _, snapshot in runs)
    measure = "reward" if is_reward else "success"
    sides = _sides(evaluated, query) if evaluated else None
    return {
        "measure": measure,
        "runs": [_run(run, snapshot, sides[0] if sides else None) for run, snapshot in runs],
        "settings": setting_differences({run.name: snapshot.contents for run, snapshot in runs}),
        "pair": _pair(*sides, measure, query) if sides else None,
    }


def _sides(evaluated: Mapping[str, Contents], query: Mapping[str, str]) -> tuple[_Side, _Side]:
    """By default the first two runs. A run beside itself has its first evaluation as `a`."""
    a = query.get("a", next(iter(evaluated)))
    b = query.get("b", next((name for name in evaluated if name != a), a))
    for name in (a, b):
        if name not in evaluated:
            raise NotFound(f"The viewer has no evaluation of a run named {name[:80]}.")
    first = number_in(query, "va")
    if first is None and a == b:
        first = evaluated[a].summary.evals[0].version
    return _side(a, evaluated[a], first), _side(b, evaluated[b], number_in(query, "vb"))


def _side(name: str, contents: Contents, version: float | None) -> _Side:
    """With no version, the last evaluation, unless that is still under way."""
    evals = contents.summary.evals
    if version is None:
        is_under_way = contents.summary.state == "running" and evals[-1].n < evals[-1].planned
        return _Side(name, contents, evals[-2] if is_under_way and len(evals) > 1 else evals[-1])
    for evaluation in evals:
        if evaluation.version == version:
            return _Side(name, contents, evaluation)
    raise NotFound(f"{name} has no evaluation of version {version:g}.")


def _run(run: Run, snapshot: Snapshot, baseline: _Side | None) -> Page:
    contents = snapshot.contents
    summary = contents.summary
    last = _side(run.name, contents, None) if summary.evals else None
    is_baseline = baseline is not None and baseline.name == run.name
    return run.heading(snapshot) | {
        "scored": summary.episodes.scored,
        "version": summary.policy_version,
        "scores": [*summary.scores],
        "training": snapshot.overview["success"],
        "evaluations": snapshot.overview["evaluations"],
        "first": next(iter(summary.evals), None),
        "last": last.evaluation if last else None,
        "difference": _difference(baseline, last)
        if baseline and last and not is_baseline
        else None,
    }


def _difference(a: _Side, b: _Side) -> Page:
    """Success rates are compared only where a success means the same."""
    is_same_success = a.contents.summary.success_at == b.contents.summary.success_at
    return {
        "success": compare(a.trials, b.trials, strict=False) if is_same_success else None,
        "reward": compare_rewards(a.trials, b.trials),
        "is_same_success": is_same_success,
        "is_same_exam": a.contents.exam == b.contents.exam,
    }


def _pair(a: _Side, b: _Side, measure: str, query: Mapping[str, str]) -> Page:
    """Task by task, on the instances that both evaluations scored."""
    pairs = defaultdict[str, tuple[list[Trial], list[Trial]]](lambda: ([], []))
    for in_a, in_b in same_instances(a.trials, b.trials):
        if in_a.scored and in_b.scored:
            pairs[in_a.task_id][0].append(in_a)
            pairs[in_b.task_id][1].append(in_b)
    mean = _mean_reward if measure == "reward" else _success_rate
    rows = [
        _TaskRow(task, b.contents.instructions.get(task, ""), mean(before), mean(after))
        for task, (before, after) in sorted(pairs.items())
    ]
    page = one_page(sorted_by(rows, _ORDERS, query.get("sort", "-size")), query)
    for row in page["rows"]:
        if measure == "reward":
            row.change = compare_rewards(*pairs[row.task])
        else:
            row.change = compare(*pairs[row.task], strict=False)
    return {
        "a": a.facts([trial for before, _ in pairs.values() for trial in before]),
        "b": b.facts([trial for _, after in pairs.values() for trial in after]),
        "difference": _difference(a, b),
        "instances": max(len(a.trials), len(b.trials)),
        "better": sum(row.b > row.a for row in rows),
        "worse": sum(row.b < row.a for row in rows),
        "tasks": page,
    }


def _mean_reward(trials: Sequence[Trial]) -> float:
    means = [trial.rewards.mean for trial in trials if trial.rewards]
    return weighted_mean(means, [1] * len(means))


def _success_rate(trials: Sequence[Trial]) -> float:
    return fmean(trial.wins / trial.scored for trial in trials)
