"""Where the time went since a run's latest start. An earlier one may have had other settings."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, pairwise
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
    calls_waiting: float
    """The mean number of model calls that had not been sent yet. An agent may make several."""
    calls_generating: float
    rewarding: float
    """The mean number of played episodes that waited for the judge or `reward.episode`."""
    playing: float
    """The share in which any episode ran."""
    training: float
    warmup: float
    """The part of `training` that was the warm-up."""
    publishing: float
    """The share in which model servers loaded weights and the learner did not train."""
    busy: float
    """The share in which dart's own event loop was computing or blocked."""
    down: float
    """The share in which an outage lasted."""
    unexplained: float
    """The share with no episode, update, loading of weights or outage."""
    longest_outage: Outage | None

    def at_once(self, *phases: str) -> float:
        """The mean number of episodes in these phases."""
        return self.slots * sum(self.shares.get(phase, 0) for phase in phases)


@dataclass(frozen=True)
class _Activity:
    """When each kind of thing went on, between `first` and `last`."""

    first: float
    last: float
    episodes: Sequence[Interval]
    updates: Sequence[Interval]
    warmup: Sequence[Interval]
    loads: Sequence[Interval]
    down: Sequence[Interval]
    longest_outage: Outage | None


@dataclass
class _Sampled:
    """The seconds of the sampled episodes."""

    phases: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls_waiting: float = 0
    calls_generating: float = 0
    rewarding: float = 0
    last_reward: float = 0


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
    """None if no episode has ended."""
    start, attempts = _latest_start(contents)
    if not any(one.ended_at for one in attempts):
        return None
    sampled_times = _add_up(contents, sampled, times)
    activity = _activity(contents, start, attempts, sampled_times.last_reward)
    wall = activity.last - activity.first - (0 if contents.log.starts else stops.total)
    if wall <= 0:
        return None
    slots = _most_at_once(activity.episodes)
    by_outcome = defaultdict(float, scored=0.0)
    for one, (begun, ended) in zip(attempts, activity.episodes, strict=True):
        by_outcome[one.outcome] += ended - begun
    # The sample's seconds stand for those of all scored episodes.
    scale = by_outcome.pop("scored") / (sum(sampled_times.phases.values()) or 1)
    seconds = {name: scale * spent for name, spent in sampled_times.phases.items()} | by_outcome

    def share(*kinds: Sequence[Interval]) -> float:
        return length_of(merged(chain(*kinds))) / wall

    return TimeSpent(
        start=start,
        scored=sum(one.outcome == "scored" for one in attempts),
        faults=sum(one.outcome == "fault" for one in attempts),
        slots=slots,
        allowed=_allowed(contents, start, (activity.first, activity.last), slots),
        shares=_shares(seconds, activity, slots, wall),
        has_phases=bool(sampled_times.phases) or not scale,
        calls_waiting=scale * sampled_times.calls_waiting / wall,
        calls_generating=scale * sampled_times.calls_generating / wall,
        rewarding=scale * sampled_times.rewarding / wall,
        playing=share(activity.episodes),
        training=share(activity.updates),
        warmup=share(activity.warmup),
        publishing=share(activity.updates, activity.loads) - share(activity.updates),
        busy=min(start.busy_seconds / wall, 1),
        down=share(activity.down),
        unexplained=1 - share(activity.episodes, activity.updates, activity.loads, activity.down),
        longest_outage=activity.longest_outage,
    )


def _activity(
    contents: Contents, start: Start, attempts: Sequence[Attempt], last_reward: float
) -> _Activity:
    """In a live run, what is under way counts up to the present."""
    is_live = contents.summary.state == "running"
    versions = [one for one in contents.versions if one.started_at >= start.time]
    updates = [(one.started_at, one.ended_at) for one in versions]
    if is_live and start.updating_since > (versions[-1].started_at if versions else 0):
        updates.append((start.updating_since, contents.now))
    outages = [one for one in contents.log.outages if one.started_at >= start.time]
    down = [(one.started_at, one.ended_at or contents.now) for one in outages]
    ends = [one.ended_at or one.started_at for one in attempts]
    ends += [end for _, end in updates + down]
    ends += [last_reward, contents.now if is_live else 0]
    first = min([attempts[0].started_at] + [begun for begun, _ in updates + down])
    last = max(ends)

    def span_of(attempt: Attempt) -> Interval:
        """One that a crash cut short has no end."""
        unended = last if attempt.outcome == "running" else attempt.started_at
        return attempt.started_at, attempt.ended_at or unended

    loads = [(one.started_at, one.ended_at) for one in contents.log.loads]
    return _Activity(
        first=first,
        last=last,
        episodes=[*map(span_of, attempts)],
        updates=updates,
        warmup=[(one.started_at, one.ended_at) for one in versions if is_warmup(one)],
        loads=[(begun, min(ended, last)) for begun, ended in loads if first < begun < last],
        down=down,
        longest_outage=max(
            outages, key=lambda one: (one.ended_at or last) - one.started_at, default=None
        ),
    )


def _shares(
    seconds: Mapping[str, float], activity: _Activity, slots: int, wall: float
) -> dict[str, float]:
    """A free slot is "paused" during an outage, and else "idle"."""
    capacity = slots * wall
    shares = {name: spent / capacity for name, spent in seconds.items() if spent > 0}
    free = capacity - length_of(activity.episodes)
    outages = Stretches(activity.down)
    if outages.total:
        paused = slots * outages.total - sum(outages.within(*span) for span in activity.episodes)
        shares["paused"] = paused / capacity
        free -= paused
    return shares | {"idle": max(free / capacity, 0)}


def _latest_start(contents: Contents) -> tuple[Start, Sequence[Attempt]]:
    """The latest start in which an episode began, and its attempts. Without a log, all."""
    attempts = contents.attempts
    begun = attempts[-1].started_at if attempts else 0
    start = next((one for one in reversed(contents.log.starts) if one.time <= begun), Start(0))
    return start, attempts[bisect_left(attempts, start.time, key=attrgetter("started_at")) :]


def _add_up(contents: Contents, sampled: Sequence[Attempt], times: Mapping[str, Times]) -> _Sampled:
    totals = _Sampled()
    own_agent = contents.needs.uses_gateway
    for one in sampled:
        marks, steps = times.get(one.id, ({}, []))
        if not steps:  # pruned since it was chosen
            continue
        for name, start, end in phases_of(one, (marks, steps), 0, own_agent=own_agent):
            totals.phases[name] += end - start
        for step in steps:
            totals.calls_waiting += step.started_at - (step.observed_at or step.started_at)
            totals.calls_generating += step.ended_at - step.started_at
        if rewarded := marks.get("rewarded"):
            totals.rewarding += rewarded - (one.ended_at or rewarded)
            totals.last_reward = max(totals.last_reward, rewarded)
    return totals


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
