"""The ablation's table. Costs are compared on a log scale, seed by seed."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, geometric_mean, stdev

from bench.ablation._run import Result
from dart._support.stats import student_t

_COLUMNS = (
    "Set-up",
    "Reached",
    "Episodes, by seed",
    "Episodes (95% interval)",
    "Against the defaults (95% interval)",
    "Steps",
    "Groups without signal",
)


def geometric_interval(values: Sequence[float]) -> tuple[float, float, float]:
    """The geometric mean of two or more values, and Student's 95% interval for it."""
    logs = [math.log(value) for value in values]
    margin = student_t(len(logs) - 1) * stdev(logs) / math.sqrt(len(logs))
    mean = fmean(logs)
    return math.exp(mean), math.exp(mean - margin), math.exp(mean + margin)


def format_table(results: Mapping[str, Mapping[int, Result]], level: float, budget: int) -> str:
    """`results` has each set-up's runs by seed. One that never gets there counts as `budget`."""
    rows = [_COLUMNS, ["---"] * len(_COLUMNS)]
    defaults = _costs(results["defaults"], level, budget)
    for name, runs in results.items():
        if not runs:
            continue
        points = [run.first_at(level, budget) for run in runs.values()]
        reached = [point for point in points if point]
        costs = _costs(runs, level, budget)
        ratios = [cost / defaults[seed] for seed, cost in costs.items() if seed in defaults]
        at_least = "" if all(points) else "at least "
        rows.append(
            [
                name,
                f"{len(reached)} of {len(runs)}",
                ", ".join(str(point.episodes) if point else "never" for point in points),
                at_least + _with_interval(list(costs.values()), ".0f"),
                "" if name == "defaults" else _with_interval(ratios, ".2f"),
                f"{geometric_mean(point.steps for point in reached):.0f}" if all(points) else "",
                f"{fmean(map(_share_without_signal, runs.values())):.0%}",
            ]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _costs(runs: Mapping[int, Result], level: float, budget: int) -> dict[int, int]:
    points = {seed: run.first_at(level, budget) for seed, run in runs.items()}
    return {seed: point.episodes if point else budget for seed, point in points.items()}


def _with_interval(values: Sequence[float], style: str) -> str:
    if len(values) < 2:
        return ""
    mean, low, high = geometric_interval(values)
    return f"{mean:{style}} ({low:{style}} to {high:{style}})"


def _share_without_signal(run: Result) -> float:
    return run.groups.get("no_signal", 0) / sum(run.groups.values())
