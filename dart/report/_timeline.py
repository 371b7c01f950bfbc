"""When a run sampled and when it trained."""

from collections.abc import Iterable

from msgspec import Struct

from dart.report._text import format_duration
from dart.store import Reader

Interval = tuple[float, float]
_SHADES = " .:#"


class Timeline(Struct, frozen=True):
    lanes: dict[str, list[Interval]]
    """For evaluating, sampling and training: the times when any of it was going on."""
    training_seconds: float
    overlap_seconds: float
    """Of training, while a model call for a training episode was under way."""
    trained_steps: int
    max_staleness: int | None
    """Over all trained steps, from each step's own version."""
    staleness_bound: int | None


async def read_timeline(reader: Reader) -> Timeline:
    spans, versions = await reader.spans(), await reader.versions()
    lanes = {
        "evaluating": _merge((s.started_at, s.ended_at) for s in spans if s.split == "eval"),
        "sampling": _merge((s.started_at, s.ended_at) for s in spans if s.split == "train"),
        "training": _merge((version.started_at, version.ended_at) for version in versions),
    }
    either = _merge(lanes["sampling"] + lanes["training"])
    ages = [span.staleness for span in spans if span.staleness is not None]
    return Timeline(
        lanes=lanes,
        training_seconds=_length(lanes["training"]),
        overlap_seconds=max(
            _length(lanes["sampling"]) + _length(lanes["training"]) - _length(either), 0
        ),
        trained_steps=len(ages),
        max_staleness=max(ages, default=None),
        staleness_bound=((await reader.settings()).get("train") or {}).get("max_staleness"),
    )


def format_timeline(timeline: Timeline, columns: int = 66) -> str:
    everything = _merge(interval for lane in timeline.lanes.values() for interval in lane)
    if not _length(everything):
        return "Nothing has been sampled yet."
    start, end = everything[0][0], everything[-1][1]
    step = (end - start) / columns
    lines = []
    for name, lane in timeline.lanes.items():
        cells = (_busy(lane, start + n * step, start + (n + 1) * step) for n in range(columns))
        shades = "".join(_SHADES[min(int(busy * 3) + (busy > 0), 3)] for busy in cells)
        lines.append(f"{name:<11}|{shades}|")
    lines.append(f"{'':<11}0:00{format_duration(end - start):>{columns - 2}}")
    if timeline.training_seconds:
        share = timeline.overlap_seconds / timeline.training_seconds
        lines += [
            f"Sampling overlapped {share:.0%} of {timeline.training_seconds:.0f} s of training.",
            f"The oldest of {timeline.trained_steps} trained steps had staleness "
            f"{timeline.max_staleness}; the bound is {timeline.staleness_bound}.",
        ]
    return "\n".join(lines)


def _merge(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _length(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)


def _busy(lane: list[Interval], left: float, right: float) -> float:
    return sum(max(min(end, right) - max(start, left), 0) for start, end in lane) / (right - left)
