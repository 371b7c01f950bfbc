"""The result of `dart eval`, as data and as text."""

import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from dart._support.stats import pass_at, rate_interval
from dart.records import Change
from dart.report._text import format_change, format_rows
from dart.store import Trial, compare

if TYPE_CHECKING:  # `status` has no need to load the run itself
    from dart.app import EvalResult, Examination


class Share(Struct, frozen=True):
    n: int
    trials: int
    """Instances of tasks. Repeats of one narrow the interval less than new ones do."""
    success_rate: float
    low: float
    high: float


class Domain(Struct, frozen=True):
    scored: Share | None
    with_faults: Share | None


class Score(Struct, frozen=True):
    name: str
    folder: str
    scored: Share | None
    with_faults: Share | None
    """Episodes that were never scored count as failures."""
    faulted_attempts: int
    domains: dict[str, Domain]
    pass_at: dict[int, float]
    set_aside: dict[str, str]


class Scores(Struct, frozen=True):
    results: list[Score]
    change: Change | None
    """From the first of two results to the second."""
    change_with_faults: Change | None
    warning: str | None


def to_scores(examination: "Examination") -> Scores:
    domains = {task.id: task.domain for task in examination.tasks}
    eval_results = examination.eval_results
    results = [_score(eval_result, domains) for eval_result in eval_results]
    if len(eval_results) < 2:
        return Scores(results, None, None, examination.warning)
    before = eval_results[0].trials
    after = eval_results[1].trials
    changes = compare(before, after, strict=False), compare(before, after, strict=True)
    return Scores(results, *changes, examination.warning)


def format_scores(scores: Scores) -> str:
    blocks = [_rows(score) for score in scores.results]
    if scores.change_with_faults:
        names = " to ".join(score.name for score in scores.results)
        rows = [("Change", f"from {names}")]
        rows += [("", format_change(scores.change))] if scores.change else []
        if scores.change != scores.change_with_faults:
            rows.append(
                ("", f"{format_change(scores.change_with_faults)}, with faults as failures")
            )
        blocks.append(rows)
    if scores.warning:
        blocks.append([("Warning", scores.warning)])
    return "\n\n".join(map(format_rows, blocks))


def _score(eval_result: "EvalResult", domain_of: Mapping[str, str]) -> Score:
    trials = eval_result.trials
    by_domain = defaultdict(list)
    for trial in trials:
        by_domain[domain_of[trial.task_id] or "other"].append(trial)
    tallies = [trial.tally(strict=True) for trial in trials]
    most = min((tally.n for tally in tallies), default=0)
    sizes = sorted({2**power for power in range(most.bit_length())} | {most} - {0})
    return Score(
        name=eval_result.label,
        folder=str(eval_result.folder),
        scored=_share(trials),
        with_faults=_share(trials, strict=True),
        faulted_attempts=sum(trial.faults for trial in trials),
        domains={
            name: Domain(_share(own), _share(own, strict=True))
            for name, own in sorted(by_domain.items())
        },
        pass_at={k: statistics.fmean(pass_at(k, tally) for tally in tallies) for k in sizes},
        set_aside=eval_result.set_aside,
    )


def _share(trials: Sequence[Trial], *, strict: bool = False) -> Share | None:
    tallies = [tally for trial in trials if (tally := trial.tally(strict=strict)).n]
    total = sum(tally.n for tally in tallies)
    return Share(total, len(tallies), *rate_interval(tallies)) if tallies else None


def _rows(score: Score) -> list[tuple[str, str]]:
    lost = (score.with_faults.n if score.with_faults else 0) - (
        score.scored.n if score.scored else 0
    )
    success = _text(score.scored)
    if lost:
        success += f"; {lost} given up"
    if score.set_aside:
        success += f"; tasks not played in full: {len(score.set_aside)}"
    rows = [("Model", score.name), ("Success", success)]
    faults = f"{score.faulted_attempts} attempts faulted, and {lost} episodes were never scored"
    if lost:
        faults += f"\n{_text(score.with_faults)}, with those as failures"
    rows.append(("Faults", faults if score.faulted_attempts or lost else "none"))
    if len(score.pass_at) > 1:
        rates = ", ".join(f"@{k} {rate:.1%}" for k, rate in score.pass_at.items())
        rows.append(("pass@k", f"{rates}, with faults as failures" if lost else rates))
    if len(score.domains) > 1:
        width = max(map(len, score.domains)) + 1
        lines = (f"{name:<{width}}{_domain(domain)}" for name, domain in score.domains.items())
        rows.append(("Domains", "\n".join(lines)))
    if score.set_aside:
        reasons = (f"{task}: {why.splitlines()[0]}" for task, why in score.set_aside.items())
        rows.append(("Set aside", "\n".join(reasons)))
    return [*rows, ("Episodes", score.folder)]


def _domain(domain: Domain) -> str:
    if domain.with_faults is None or domain.with_faults == domain.scored:
        return _text(domain.scored, 7)
    return (
        f"{_text(domain.scored, 7)}; {domain.with_faults.success_rate:.1%} with faults as failures"
    )


def _text(share: Share | None, width: int = 0) -> str:
    if share is None:
        return "unknown: no episode is scored"
    repeats = f" of {share.trials} instances" if share.trials < share.n else ""
    return (
        f"{f'{share.success_rate:.1%}':>{width}} ({share.n} episodes{repeats}, "
        f"95% interval {share.low:.0%} to {share.high:.0%})"
    )
