"""Where the environments' time goes, and which part holds the run back."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from dart.report._timeline import length_of, merged
from dart.report.viewer._phases import phases_of
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt, Times, is_warmup

_SAMPLED_EPISODES = 200
_SAMPLED_STEPS = 1500
_LEARNER_BUSY = 0.7
_IDLE = 0.2
_UNKNOWN = "Too little is recorded to name the bottleneck."
_SUSPECTS = {
    ("fault",): ("Faults are", "is lost to them", "Their causes are under Faults."),
    ("waiting", "generating"): (
        "The model server is",
        "goes on waiting for its replies",
        "More or faster replicas would help, and more environments would not.",
    ),
    ("queued", "booting", "setting up", "closing"): (
        "Starting environments is",
        "goes on booting, setting up and closing",
        "Raise env.max_concurrent or env.max_starting, if the host has room.",
    ),
    ("settling",): (
        "The environment is",
        "goes on acting and settling",
        "Raise env.max_concurrent, if the host has room.",
    ),
    ("agent",): (
        "The agent is",
        "goes on its own code and tools",
        "Raise env.max_concurrent, or use a function in place of a command.",
    ),
    ("scoring",): ("Scoring is", "goes on it", "Raise env.max_concurrent, if the host has room."),
}


def sample(contents: Contents) -> list[Attempt]:
    """Scored episodes, spread evenly over those that still have their steps."""
    scored = [one for one in contents.attempts if one.outcome == "scored"]
    if contents.unpruned is not None:
        scored = [one for one in scored if one.id in contents.unpruned]
    steps = sum(one.steps for one in scored)
    return scored[:: 1 + max(len(scored) // _SAMPLED_EPISODES, steps // _SAMPLED_STEPS)]


def time_spent(contents: Contents, sampled: Sequence[Attempt], times: Mapping[str, Times]) -> Page:
    """Up to the last end of an episode or update. One that still runs counts as far as that."""
    updates = [(version.started_at, version.ended_at) for version in contents.versions]
    ends = [one.ended_at or 0 for one in contents.attempts] + [end for _, end in updates]
    last = max(ends, default=0)
    counted = [
        one
        for one in contents.attempts
        if one.ended_at or (one.outcome == "running" and one.started_at < last)
    ]
    spans = [(one.started_at, one.ended_at or last) for one in counted]
    busy = merged(spans + updates)
    paused = _pauses(busy, contents.starts)
    if not (active := busy[-1][1] - busy[0][0] - paused if busy else 0):
        sentence = "No episode has ended yet, so the bottleneck is unknown."
        return {"sentence": sentence, "advice": "", "shares": [], "slots": 0, "paused": 0}
    by_outcome = defaultdict(float, scored=0.0)
    phases = defaultdict[str, float](float)
    for one, (start, end) in zip(counted, spans, strict=True):
        by_outcome[one.outcome] += end - start
    for one in (one for one in sampled if one.id in times and times[one.id][1]):  # not pruned
        for name, start, end in phases_of(
            one, times[one.id], 0, own_agent=contents.needs.uses_gateway
        ):
            phases[name] += end - start
    capacity = active * (slots := _most_at_once(spans))
    scale = by_outcome.pop("scored") / (sum(phases.values()) or 1)
    seconds = {name: scale * spent for name, spent in phases.items()} | by_outcome
    shares = {name: spent / capacity for name, spent in seconds.items() if spent}
    shares["idle"] = max(1 - length_of(spans) / capacity, 0)
    sentence, advice = _verdict(shares, training := length_of(updates) / active)
    if not contents.summary.episodes.scored and contents.summary.episodes.fault:
        sentence = "Faults are the bottleneck: no episode has been scored."
        advice = _SUSPECTS["fault",][2]
    elif scale and not phases:
        sentence = _UNKNOWN
        advice = ""
    if warmup := sum(one.ended_at - one.started_at for one in contents.versions if is_warmup(one)):
        advice = f"{advice} The warm-up has taken {warmup / active:.0%} of the time.".strip()
    return {
        "sentence": sentence,
        "advice": advice,
        "shares": [*shares.items()],
        "slots": slots,
        "paused": paused,
        "training": training if updates else None,
    }


def _pauses(busy: Sequence[tuple[float, float]], starts: Sequence[float]) -> float:
    """The gaps in which the run was started again. Without its log, every gap."""
    return sum(
        resumed - stopped
        for (_, stopped), (resumed, _) in pairwise(busy)
        if not starts or bisect(starts, stopped) < bisect(starts, resumed)
    )


def _verdict(shares: Mapping[str, float], training: float) -> tuple[str, str]:
    costs = {names: sum(shares.get(name, 0) for name in names) for names in _SUSPECTS}
    cost = costs[worst := max(costs, key=costs.__getitem__)]
    saturated = training >= _LEARNER_BUSY and shares["idle"] >= _IDLE
    if saturated or min(training, shares["idle"]) > cost:
        return (
            f"The learner is the bottleneck: it trains {training:.0%} of the time, and "
            f"environments stand idle for {shares['idle']:.0%} of theirs.",
            "Give it more GPUs, or shorter prompts. dart plan compares the layouts.",
        )
    if not cost:
        return _UNKNOWN, ""
    subject, doing, advice = _SUSPECTS[worst]
    if shares["idle"] > cost:
        advice = f"Environments also stand idle for {shares['idle']:.0%} of it."
        advice += " A higher train.max_staleness lets more episodes run." if training else ""
    return f"{subject} the bottleneck: {cost:.0%} of the environments' time {doing}.", advice


def _most_at_once(spans: Sequence[tuple[float, float]]) -> int:
    ends = sorted(end for _, end in spans)
    over = 0
    most = 1
    for begun, (start, _) in enumerate(spans, 1):
        while over < len(ends) and ends[over] <= start:
            over += 1
        most = max(most, begun - over)
    return most
