"""The result of `dart eval`, as data and as text."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from dart._support.stats import pass_at, rate_interval
from dart.records import SUCCESS, Change
from dart.report._rewards import (
    format_components,
    format_mean,
    format_reward_change,
    one_line,
    success_note,
)
from dart.report._text import format_change, format_rows
from dart.store import Trial, compare, compare_rewards, reward_figures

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
    mean_reward: float | None = None
    """Of scored episodes."""
    reward_low: float | None = None
    reward_high: float | None = None
    scores: dict[str, float] = {}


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
    mean_reward: float | None = None
    """Of scored episodes."""
    reward_low: float | None = None
    reward_high: float | None = None
    scores: dict[str, float] = {}


class Scores(Struct, frozen=True):
    results: list[Score]
    change: Change | None
    """From the first of two results to the second."""
    change_with_faults: Change | None
    warning: str | None
    reward_change: Change | None = None
    rewards_are_binary: bool = True
    success_at: float = SUCCESS
    success_at_is_set: bool = False


def to_scores(examination: "Examination") -> Scores:
    domains = {task.id: task.domain for task in examination.tasks}
    eval_results = examination.eval_results
    results = [_score(eval_result, domains) for eval_result in eval_results]
    before = eval_results[0].trials
    after = eval_results[1].trials if len(eval_results) > 1 else []
    return Scores(
        results,
        change=compare(before, after, strict=False),
        change_with_faults=compare(before, after, strict=True),
        warning=examination.warning,
        reward_change=compare_rewards(before, after),
        rewards_are_binary=all(one.rewards.are_binary for one in (*before, *after) if one.rewards),
        success_at=examination.success_at,
        success_at_is_set=examination.success_at_is_set,
    )


def format_scores(scores: Scores) -> str:
    binary = scores.rewards_are_binary
    blocks = [_rows(score, binary=binary) for score in scores.results]
    if scores.change_with_faults:
        names = " to ".join(score.name for score in scores.results)
        rows = [("Change", f"from {names}")]
        rows += [("", format_change(scores.change))] if scores.change else []
        if scores.change != scores.change_with_faults:
            rows.append(
                ("", f"{format_change(scores.change_with_faults)}, with faults as failures")
            )
        if scores.reward_change and not binary:
            rows.append(("", f"mean reward {format_reward_change(scores.reward_change)}"))
        blocks.append(rows)
    if note := success_note(scores.success_at, is_set=scores.success_at_is_set, binary=binary):
        blocks.append([("Note", "\n".join(note))])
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
            name: Domain(_share(own), _share(own, strict=True), **reward_figures(own))
            for name, own in sorted(by_domain.items())
        },
        pass_at={k: statistics.fmean(pass_at(k, tally) for tally in tallies) for k in sizes},
        set_aside=eval_result.set_aside,
        **reward_figures(trials),
    )


def _share(trials: Sequence[Trial], *, strict: bool = False) -> Share | None:
    tallies = [tally for trial in trials if (tally := trial.tally(strict=strict)).n]
    total = sum(tally.n for tally in tallies)
    return Share(total, len(tallies), *rate_interval(tallies)) if tallies else None


def _rows(score: Score, *, binary: bool) -> list[tuple[str, str]]:
    lost = (score.with_faults.n if score.with_faults else 0) - (
        score.scored.n if score.scored else 0
    )
    success = _text(score.scored)
    if lost:
        success += f"; {lost} given up"
    if score.set_aside:
        success += f"; tasks not played in full: {len(score.set_aside)}"
    rows = [("Model", score.name), ("Success", success)]
    if score.mean_reward is not None and not binary:
        mean = format_mean(score.mean_reward, score.reward_low, score.reward_high)
        rows.append(("Mean reward", mean))
    if score.scores:
        rows.append(("Components", format_components(score.scores)))
    faults = f"{score.faulted_attempts} attempts faulted, and {lost} episodes were never scored"
    if lost:
        faults += f"\n{_text(score.with_faults)}, with those as failures"
    rows.append(("Faults", faults if score.faulted_attempts or lost else "none"))
    if len(score.pass_at) > 1:
        rates = ", ".join(f"@{k} {rate:.1%}" for k, rate in score.pass_at.items())
        rows.append(("pass@k", f"{rates}, with faults as failures" if lost else rates))
    if len(score.domains) > 1:
        rows.append(("Domains", "\n".join(_domains(score.domains, binary=binary))))
    if score.set_aside:
        reasons = (f"{task}: {why.splitlines()[0]}" for task, why in score.set_aside.items())
        rows.append(("Set aside", "\n".join(reasons)))
    return [*rows, ("Episodes", score.folder)]


def _domains(domains: Mapping[str, Domain], *, binary: bool) -> Iterator[str]:
    width = max(len(one_line(name)) for name in domains) + 1
    indent = " " * (width + 2)
    for name, domain in domains.items():
        yield f"{one_line(name):<{width}}{_domain(domain)}"
        if domain.mean_reward is not None and not binary:
            mean = format_mean(domain.mean_reward, domain.reward_low, domain.reward_high)
            yield f"{indent}mean reward {mean}"
        if domain.scores:
            yield indent + format_components(domain.scores)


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
