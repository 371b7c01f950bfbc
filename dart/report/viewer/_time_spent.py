"""Where the time went since a run's latest start. An earlier one may have had other settings."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter

from dart.report._outages import Outage
from dart.report._timeline import Interval, length_of, merged
from dart.report.viewer._events import Start
from dart.report.viewer._phases import phases_of
from dart.report.viewer._source import Contents
from dart.report.viewer._stretches import Stretches
from dart.store import Attempt, Times, is_warmup

_SAMPLED_EPISODES = 200
_SAMPLED_STEPS = 1500


@dataclass(frozen=True)
class TimeSpent:
    """A share is of the wall time, unless it says otherwise."""

    start: Start
    scored: int
    faults: int
    slots: int
    """The most episodes that ran at once."""
    allowed: float
    """How many the config and the VM quota let run at once, on average."""
    shares: Mapping[str, float]
    """Of the time of those `slots`, by phase. They add up to 1."""
    has_phases: bool
    """If not, the steps of the scored episodes are pruned."""
    playing: float
    """The share in which any episode ran."""
    rewarding: float
    """The mean number of played episodes that waited for the judge or `reward.episode`."""
    training: float
    warmup: float
    """The part of `training` that was the warm-up."""
    publishing: float
    """The share in which model servers loaded weights and the learner did not train."""
    busy: float
    """The share in which dart's own event loop was computing or blocked."""
    down: float
    """The share in which an outage lasted."""
    longest_outage: Outage | None

    def at_once(self, *phases: str) -> float:
        """The mean number of episodes in these phases."""
        return self.slots * sum(self.shares.get(phase, 0) for phase in phases)


def sample(contents: Contents) -> list[Attempt]:
    """Scored episodes, spread evenly over those that still have their steps."""
    _, attempts = _latest_start(contents)
    scored = [one for one in attempts if one.outcome == "scored"]
    if contents.unpruned is not None:
        scored = [one for one in scored if one.id in contents.unpruned]
    steps = sum(one.steps for one in scored)
    return scored[:: 1 + max(len(scored) // _SAMPLED_EPISODES, steps // _SAMPLED_STEPS)]


def time_spent(
    contents: Contents, stops: Stretches, sampled: Sequence[Attempt], times: Mapping[str, Times]
) -> TimeSpent | None:
    """Up to the last end of an episode, update or outage. None if no episode has ended."""
    start, attempts = _latest_start(contents)
    if not any(one.ended_at for one in attempts):
        return None
    versions = [one for one in contents.versions if one.started_at >= start.time]
    updates = [(one.started_at, one.ended_at) for one in versions]
    outages = [one for one in contents.log.outages if one.started_at >= start.time]
    down = [(one.started_at, one.ended_at or max(contents.now, one.started_at)) for one in outages]
    rewarded = [times[one.id][0].get("rewarded", 0) for one in sampled if one.id in times]
    ends = [one.ended_at or 0 for one in attempts]
    first = min(begun for begun, _ in [(attempts[0].started_at, 0), *updates, *down])
    last = max(*ends, *rewarded, *(end for _, end in updates + down), first)
    active = last - first - (0 if contents.log.starts else stops.total)
    if active <= 0:
        return None

    counted = [
        one
        for one in attempts
        if one.ended_at or (one.outcome == "running" and one.started_at < last)
    ]
    spans = [(one.started_at, one.ended_at or last) for one in counted]
    slots = _most_at_once(spans)
    seconds = defaultdict(float, scored=0.0)
    for one, (begun, ended) in zip(counted, spans, strict=True):
        seconds[one.outcome] += ended - begun
    phases, rewarding = _sampled_phases(contents, sampled, times)
    scale = seconds.pop("scored") / (sum(phases.values()) or 1)
    seconds |= {name: scale * spent for name, spent in phases.items()}
    paused = Stretches(down)
    if paused.total:
        seconds["paused"] = slots * paused.total - sum(paused.within(*span) for span in spans)
    shares = {name: spent / (slots * active) for name, spent in seconds.items() if spent > 0}
    shares["idle"] = max(1 - length_of(spans) / (slots * active) - shares.get("paused", 0), 0)

    loads = [(one.started_at, one.ended_at) for one in contents.log.loads if one.started_at > first]
    warmup = [(one.started_at, one.ended_at) for one in versions if is_warmup(one)]
    training = length_of(merged(updates))
    return TimeSpent(
        start=start,
        scored=sum(one.outcome == "scored" for one in counted),
        faults=sum(one.outcome == "fault" for one in counted),
        slots=slots,
        allowed=_allowed(contents, start, (first, last), slots),
        shares=shares,
        has_phases=bool(phases) or not scale,
        playing=length_of(merged(spans)) / active,
        rewarding=scale * rewarding / active,
        training=training / active,
        warmup=length_of(warmup) / active,
        publishing=(length_of(merged(updates + loads)) - training) / active,
        busy=min(start.busy_seconds / active, 1),
        down=paused.total / active,
        longest_outage=max(
            outages, key=lambda one: (one.ended_at or last) - one.started_at, default=None
        ),
    )


def _latest_start(contents: Contents) -> tuple[Start, Sequence[Attempt]]:
    """The latest start in which an episode began, and its attempts. Without a log, all."""
    attempts = contents.attempts
    begun = attempts[-1].started_at if attempts else 0
    start = next((one for one in reversed(contents.log.starts) if one.time <= begun), Start(0))
    return start, attempts[bisect_left(attempts, start.time, key=attrgetter("started_at")) :]


def _sampled_phases(
    contents: Contents, sampled: Sequence[Attempt], times: Mapping[str, Times]
) -> tuple[dict[str, float], float]:
    """The seconds of each phase, and those between the episodes' ends and their final rewards."""
    phases = defaultdict[str, float](float)
    rewarding = 0.0
    own_agent = contents.needs.uses_gateway
    for one in sampled:
        marks, steps = times.get(one.id, ({}, []))
        if not steps:  # pruned since it was chosen
            continue
        for name, start, end in phases_of(one, (marks, steps), 0, own_agent=own_agent):
            phases[name] += end - start
        rewarding += max(marks.get("rewarded", 0) - (one.ended_at or 0), 0)
    return phases, rewarding


def _allowed(contents: Contents, start: Start, span: Interval, slots: int) -> float:
    wanted = contents.setting("env.max_concurrent") or slots
    if not start.vms_allowed:
        return slots if start.met_quota else wanted  # an older dart logged no number
    first, last = span
    changes = [(min(max(time, first), last), vms) for time, vms in start.vms_allowed]
    steps = pairwise([(first, wanted), *changes, (last, 0)])
    total: float = sum(vms * (until - since) for (since, vms), (until, _) in steps)
    return max(total / (last - first), 1)


def _most_at_once(spans: Sequence[Interval]) -> int:
    ends = sorted(end for _, end in spans)
    over = 0
    most = 1
    for begun, (start, _) in enumerate(spans, 1):
        while over < len(ends) and ends[over] <= start:
            over += 1
        most = max(most, begun - over)
    return most
