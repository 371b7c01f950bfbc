"""Where the environments' time goes, and which part holds the run back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from dart.report._timeline import length_of, merged
from dart.report.viewer._phases import phases_of
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt, Times

_SAMPLED_EPISODES, _SAMPLED_STEPS = 200, 1500
_LEARNER_BUSY, _IDLE = 0.7, 0.2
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


def sample(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Scored episodes, spread evenly over the run."""
    scored = [one for one in attempts if one.outcome == "scored"]
    steps = sum(one.steps for one in scored)
    return scored[:: 1 + max(len(scored) // _SAMPLED_EPISODES, steps // _SAMPLED_STEPS)]


def time_spent(contents: Contents, sampled: Sequence[Attempt], times: Mapping[str, Times]) -> Page:
    """Time between one start of the run and the next does not count."""
    ended = [one for one in contents.attempts if one.ended_at]
    spans = [(one.started_at, one.ended_at or 0) for one in ended]
    updates = [(version.started_at, version.ended_at) for version in contents.versions]
    if not (active := length_of(merged(spans + updates))):
        sentence = "No episode has ended yet, so the bottleneck is unknown."
        return {"sentence": sentence, "advice": "", "shares": [], "slots": 0}
    by_outcome, phases = (
        dict.fromkeys(("scored", "fault", "cancelled"), 0.0),
        defaultdict[str, float](float),
    )
    for one, (start, end) in zip(ended, spans, strict=True):
        by_outcome[one.outcome] += end - start
    for one in (one for one in sampled if one.id in times and times[one.id][1]):  # not pruned
        for name, start, end in phases_of(one, times[one.id], 0, own_agent=contents.has_own_agent):
            phases[name] += end - start
    capacity = active * (slots := _most_at_once(spans))
    scale = by_outcome.pop("scored") / (sum(phases.values()) or 1)
    seconds = {name: scale * spent for name, spent in phases.items()} | by_outcome
    shares = {name: spent / capacity for name, spent in seconds.items() if spent}
    shares["idle"] = max(1 - length_of(spans) / capacity, 0)
    sentence, advice = _verdict(shares, training := length_of(updates) / active)
    if not contents.summary.episodes.scored and contents.summary.episodes.fault:
        sentence = "Faults are the bottleneck: no episode has been scored."
    return {
        "sentence": sentence,
        "advice": advice,
        "shares": [*shares.items()],
        "slots": slots,
        "training": training if updates else None,
    }


def _verdict(shares: Mapping[str, float], training: float) -> tuple[str, str]:
    if training >= _LEARNER_BUSY and shares["idle"] >= _IDLE:
        return (
            f"The learner is the bottleneck: it trains {training:.0%} of the time, and "
            f"environments stand idle for {shares['idle']:.0%} of theirs.",
            "Give it more GPUs, or shorter prompts. dart plan compares the layouts.",
        )
    costs = {names: sum(shares.get(name, 0) for name in names) for names in _SUSPECTS}
    if not (cost := costs[worst := max(costs, key=costs.__getitem__)]):
        return "Too little is recorded to name the bottleneck.", ""
    subject, doing, advice = _SUSPECTS[worst]
    if shares["idle"] > cost:
        advice = f"Environments also stand idle for {shares['idle']:.0%} of it."
        advice += " A higher train.max_staleness lets more episodes run." if training else ""
    return f"{subject} the bottleneck: {cost:.0%} of the environments' time {doing}.", advice


def _most_at_once(spans: Sequence[tuple[float, float]]) -> int:
    ends, over, most = sorted(end for _, end in spans), 0, 1
    for begun, (start, _) in enumerate(spans, 1):
        while over < len(ends) and ends[over] <= start:
            over += 1
        most = max(most, begun - over)
    return most
