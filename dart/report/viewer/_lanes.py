"""A stretch of the run, with a lane for each environment, model server and the learner."""

import heapq
from collections import defaultdict
from collections.abc import Mapping, Sequence

from dart.records import Version
from dart.report._timeline import merged
from dart.report.viewer._phases import phases_of
from dart.report.viewer._source import Contents, Page, Source
from dart.store import Attempt, Times, is_warmup

_MAX_EPISODES = 600
_MAX_STEPS = 2000
_MAX_LABEL = 80
_AT_FIRST = 0.3
"""The share of those limits that is shown until the user zooms."""


async def lanes_page(
    contents: Contents, source: Source, end: float | None, span: float | None
) -> Page:
    if not (contents.is_run and contents.attempts):
        return {"lanes": []}
    first = contents.attempts[0].started_at
    if not (end or span or contents.summary.state == "running") and contents.versions:
        end = contents.versions[-1].ended_at  # more telling than the last evaluation
    end = max(min(end or contents.now, contents.now), min(first + (span or 1), contents.now))
    wanted = max(end - max(span, 0.001), first) if span else first
    start, shown = _window(contents, wanted, end, 1 if span else _AT_FIRST)
    times = await source.times([one.id for one in shown])
    updates = [
        ["training", one.started_at, one.ended_at, _version_label(one)]
        for one in contents.versions
        if one.ended_at > start and one.started_at < end
    ]
    learner = [{"name": "learner", "spans": updates}] if contents.settings.get("train") else []
    outages = [
        ["paused", one.started_at, one.ended_at or contents.now, f"the {one.boundary} was down"]
        for one in contents.log.outages
        if (one.ended_at or contents.now) > start and one.started_at < end
    ]
    return {
        "start": start,
        "end": end,
        "narrowed": bool(span) and start > wanted,
        "lanes": [
            *([{"name": "outages", "spans": outages}] if outages else []),
            *learner,
            *_servers(contents, times, start, end),
            *_slots(contents, shown, times),
        ],
    }


def _window(
    contents: Contents, start: float, end: float, share: float
) -> tuple[float, list[Attempt]]:
    """It starts later if it would hold too much. Whatever overlaps it is in it."""
    shown = [
        (until, one)
        for one in contents.attempts
        if one.started_at < end and (until := _end_of(one, contents)) > start
    ]
    shown.sort(key=lambda pair: -pair[0])
    steps = 0
    for count, (until, one) in enumerate(shown):
        steps += one.steps
        if until < end and (count >= _MAX_EPISODES * share or steps > _MAX_STEPS * share):
            start = until
            shown = shown[:count]
            break
    return start, sorted((one for _, one in shown), key=lambda one: one.started_at)


def _end_of(attempt: Attempt, contents: Contents) -> float:
    """One that a crash cut short has no end."""
    return contents.now if attempt.outcome == "running" else attempt.ended_at or attempt.started_at


def _servers(
    contents: Contents, times: Mapping[str, Times], start: float, end: float
) -> list[Page]:
    calls = defaultdict(list)
    spans = defaultdict[str, list[list[object]]](list)
    for step in (step for _, steps in times.values() for step in steps):
        calls[step.server].append((step.started_at, step.ended_at))
    for server, intervals in calls.items():
        spans[server] += [["generating", *interval] for interval in merged(intervals)]
    for load in contents.log.loads:
        if load.ended_at > start and load.started_at < end:
            label = f"version {load.version}"
            spans[load.server].append(["loading weights", load.started_at, load.ended_at, label])
    return [{"name": name or "model server", "spans": spans[name]} for name in sorted(spans)]


def _slots(contents: Contents, shown: Sequence[Attempt], times: Mapping[str, Times]) -> list[Page]:
    """Every episode has a new VM, so a lane is a slot, and takes the next episode that starts."""
    lanes: list[list[list[object]]] = []
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    for one in shown:
        while busy and busy[0][0] <= one.started_at:
            heapq.heappush(free, heapq.heappop(busy)[1])
        if not free:
            free.append(len(lanes))
            lanes.append([])
        number = heapq.heappop(free)
        heapq.heappush(busy, (_end_of(one, contents), number))
        own = times.get(one.id, ({}, []))
        phases = phases_of(one, own, contents.now, own_agent=contents.needs.uses_gateway)
        instruction = one.instruction or contents.instructions.get(one.task_id, "")
        label = f"{one.task_id}\n{instruction[:_MAX_LABEL]}".strip()
        lanes[number] += [[*phase, label, one.id] for phase in phases]
    slot = contents.needs.slot_name
    return [
        {"name": f"{slot} {n}", "spans": spans, "slot": True} for n, spans in enumerate(lanes, 1)
    ]


def _version_label(version: Version) -> str:
    return f"version {version.number}" + (", warm-up" if is_warmup(version) else "")
