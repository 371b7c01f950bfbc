"""How long each part took in an earlier run."""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from dart.config import Config, ConfigError
from dart.config._learning_checks import caps_samples
from dart.records import Episode
from dart.sim._scenario import Observed
from dart.store import is_warmup, open_for_reading

_NEWEST_EPISODES = 2000
_NEWEST_UPDATES = 20
_EVIDENCE = 6  # the log of a likelihood ratio
Span = tuple[float, float]


async def measure(folder: Path, config: Config) -> dict[str, Any]:
    """Fields of a `Workload`, as far as the run shows them."""
    phases: list[dict[str, list[float]]] = []
    calls = defaultdict[str, list[Span]](list)
    rewards = defaultdict[str, list[float]](list)

    def visit(episode: Episode) -> None:
        if episode.pruned:  # older ones were kept for being special
            phases.clear()
            calls.clear()
        if episode.reward is not None and episode.split == "train":
            rewards[episode.group_id].append(episode.reward)
        if episode.outcome == "scored" and episode.steps and episode.marks:
            phases.append(_phases(episode))
        for step in episode.steps:
            calls[step.server].append((step.started_at, step.ended_at))

    async with open_for_reading(folder) as reader:
        await reader.each_episode(visit, newest=_NEWEST_EPISODES)
        versions = [one for one in await reader.versions() if not is_warmup(one)][-_NEWEST_UPDATES:]
        earlier = (await reader.settings()).get("train") or {}
    if not phases:
        lack = (
            "has lost its newest episodes' steps or times" if rewards else "has no scored episode"
        )
        raise ConfigError(f"{folder}: {lack}, so nothing can be measured. Give another run.")
    found: dict[str, Any] = {
        name: Observed([seconds for one in phases for seconds in one[name]]) for name in phases[0]
    }
    found["steps"] = [len(one["act"]) for one in phases]
    found |= _fit_server([pair for spans in calls.values() for pair in _crowding(spans)])
    sizes = [len(group) for group in rewards.values()]
    whole = [group for group in rewards.values() if 2 * len(group) > max(sizes) and len(group) > 1]
    if whole:
        found["signal"] = statistics.fmean(len(set(group)) > 1 for group in whole)
    if versions and (train := config.train):
        steps = statistics.fmean(found["steps"])
        samples = train.groups_per_update * config.rollout.group_size * steps
        if caps_samples(config):
            samples = min(samples, train.max_samples)
        work = samples * max(len(earlier.get("gpus", ())), 1) / train.processes
        found["update"] = Observed(
            [
                work * (v.ended_at - v.started_at) / v.metrics.get("samples", v.episodes * steps)
                for v in versions
            ]
        )
    return found


def _phases(episode: Episode) -> dict[str, list[float]]:
    marks = episode.marks
    seen = [step.observed_at or step.started_at for step in episode.steps]
    booted = marks.get("booted", marks["opened"])
    replied = [s.ended_at for s in episode.steps]
    spans = {
        "boot": [(marks.get("booting", episode.started_at), booted)],
        "setup": [(booted, seen[0])],
        "act": list(zip(replied, [*seen[1:], marks["scoring"]], strict=True)),
        "score": [(marks["scoring"], marks["scored"])],
        "stop": [(marks["scored"], episode.ended_at or marks["scored"])],
    }
    return {name: [max(end - start, 0) for start, end in some] for name, some in spans.items()}


def _crowding(spans: Sequence[Span]) -> list[tuple[float, float]]:
    """For each call, how many were on its server on average while it ran, and its length."""
    events = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    times = [time for time, _ in events]
    levels = accumulate(change for _, change in events)
    areas = ((b - a) * level for (a, b), level in zip(pairwise(times), levels, strict=False))
    so_far = [0, *accumulate(areas)]
    return [
        ((so_far[bisect_left(times, end)] - so_far[bisect_left(times, start)]) / length, length)
        for start, end in spans
        if (length := end - start) > 0
    ]


def _fit_server(calls: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """Up to some number at once, calls do not slow each other, and past it they share the server.

    A server that was never full gives only a lower bound for that number.
    """
    if not calls:
        return {}

    def alone(seats: int) -> list[float]:
        return [length / max(crowd / seats, 1) for crowd, length in calls]

    def scatter(seats: int) -> float:
        return statistics.pstdev(lengths := alone(seats)) / statistics.fmean(lengths)

    most = max(round(max(crowd for crowd, _ in calls)), 1)
    seats = min(range(most, 0, -max(most // 64, 1)), key=scatter)
    if scatter(seats) < math.exp(-_EVIDENCE / len(calls)) * scatter(most):
        return {"generate": Observed(alone(seats)), "server_calls": seats}
    return {"generate": Observed(alone(most)), "server_calls": most, "never_full": True}
