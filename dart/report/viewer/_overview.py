"""The curves of a whole run."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean

from dart._support.stats import Tally, rate_interval
from dart.records import Version
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt

_POINTS = 40
_GROUPS_A_POINT = 6
_HEALTH_POINTS = 200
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


def overview_page(contents: Contents, time: Page) -> Page:
    return {
        "summary": contents.summary,
        "trains": bool(contents.settings.get("train")),
        "success": [*_success_by_period(contents)],
        "health": {name: found for name in _HEALTH if (found := _metric(contents.versions, name))},
        "throughput": _throughput(contents) if contents.is_run else None,
        "time": time if contents.is_run else None,
        "parts": contents.parts,
    }


def _success_by_period(contents: Contents) -> Iterator[Page]:
    """No point mixes episodes from before and after a change of the settings or the tasks."""
    changes = [period.started_at for period in contents.summary.periods[1:]]
    periods = defaultdict(list)
    for one in contents.attempts:
        if one.reward is not None and one.split == "train":
            periods[bisect_right(changes, one.started_at)].append(one)
    seen = 0
    for number, scored in sorted(periods.items()):
        for point in _success(scored, seen, contents):
            yield point | {"period": number}
        seen += len(scored)


def _success(scored: Sequence[Attempt], seen: int, contents: Contents) -> Iterator[Page]:
    """Each point is of consecutive training groups, whose members are not independent."""
    by_version = bool(contents.versions)
    groups = defaultdict(list)
    for one in scored:
        groups[one.group_id].append(one)
    ordered = [*groups.values()]
    if by_version:
        ordered.sort(key=lambda group: sum(one.version or 0 for one in group) / len(group))
    count = min(max(len(ordered) // _GROUPS_A_POINT, 1), _POINTS, len(ordered))
    pools = defaultdict[float, list[list[Attempt]]](list)  # those of one version become one
    for number in range(count):
        some = ordered[len(ordered) * number // count : len(ordered) * (number + 1) // count]
        seen += sum(map(len, some))
        versions = (one.version or 0 for group in some for one in group)
        pools[fmean(versions) if by_version else seen] += some
    for x, some in pools.items():
        tallies = [Tally(sum(contents.is_success(one.reward) for one in g), len(g)) for g in some]
        y, low, high = rate_interval(tallies)
        yield {"x": x, "y": y, "low": low, "high": high, "n": sum(map(len, some))}


def _metric(versions: Sequence[Version], name: str) -> list[Page]:
    """In a long run each point is a mean, with the range that keeps a spike in sight."""
    found = [(one.number, one.metrics[name]) for one in versions if name in one.metrics]
    size = math.ceil(len(found) / _HEALTH_POINTS) or 1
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
