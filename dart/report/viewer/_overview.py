"""The curves of a whole run."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from dart.records import Version
from dart.report.viewer._bottleneck import bottleneck_page
from dart.report.viewer._curves import Curves
from dart.report.viewer._source import Contents, Page
from dart.report.viewer._stretches import Stretches
from dart.report.viewer._time_spent import TimeSpent
from dart.store import is_warmup

_METRIC_POINTS = 200
_MAX_REPORTED = 12
_BARS = 48
_HEALTH = (
    "entropy",
    "kl",
    "teacher_kl",
    "grad_norm",
    "clip_fraction",
    "fresh_logprob_gap",
    "seconds",
)


def overview_page(contents: Contents, stops: Stretches, spent: TimeSpent | None) -> Page:
    """The warm-up's metrics are kept apart from those of reinforcement learning."""
    curves = Curves(contents, stops)
    warmup = [version for version in contents.versions if is_warmup(version)]
    updates = contents.versions[len(warmup) :]
    reported = sorted({name for version in updates for name in version.metrics if "/" in name})
    time = bottleneck_page(contents, spent) | {"paused": stops.total}
    return {
        "summary": contents.summary,
        "trains": bool(contents.settings.get("train")),
        "success": [*curves.training()],
        "evaluations": [*curves.evaluations()],
        "warmup": _metrics(warmup, ["loss"]),
        "health": _metrics(updates, [*_HEALTH, *reported[:_MAX_REPORTED]]),
        "throughput": _throughput(contents) if contents.is_run else None,
        "time": time if contents.is_run else None,
        "parts": contents.log.parts,
    }


def _metrics(versions: Sequence[Version], names: Iterable[str]) -> dict[str, list[Page]]:
    curves = {name: _metric(versions, name) for name in names}
    return {name: points for name, points in curves.items() if points}


def _metric(versions: Sequence[Version], name: str) -> list[Page]:
    """In a long run each point is a mean, with the range that keeps a spike in sight."""
    found = [(one.number, one.metrics[name]) for one in versions if name in one.metrics]
    size = math.ceil(len(found) / _METRIC_POINTS) or 1
    points = []
    for start in range(0, len(found), size):
        numbers, values = zip(*found[start : start + size], strict=True)
        spread = {"low": min(values), "high": max(values)} if size > 1 else {}
        points.append({"x": numbers[-1], "y": fmean(values)} | spread)
    return points


def _throughput(contents: Contents) -> Page | None:
    if not contents.attempts or contents.now <= (start := contents.attempts[0].started_at):
        return None
    width = (contents.now - start) / _BARS
    counts = {"scored": [0] * _BARS, "fault": [0] * _BARS}
    for one in contents.attempts:
        if one.ended_at and one.outcome in counts:
            counts[one.outcome][max(min(int((one.ended_at - start) / width), _BARS - 1), 0)] += 1
    return {"start": start, "end": contents.now, **counts}
