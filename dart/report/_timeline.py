"""When a run sampled and when it trained."""

from collections.abc import Iterable

from msgspec import Struct

from dart.report._text import format_duration
from dart.store import Reader, is_warmup

Interval = tuple[float, float]
_SHADES = " .:#"
_COLUMNS = 66


class Timeline(Struct, frozen=True):
    lanes: dict[str, list[Interval]]
    """For evaluating, sampling, training and any warm-up: the times when it was going on."""
    training_seconds: float
    overlap_seconds: float
    """Of training, while a model call for a training episode was under way."""
    trained_steps: int
    max_staleness: int | None
    """Over all trained steps, from each step's own version."""
    staleness_bound: int | None


async def read_timeline(reader: Reader) -> Timeline:
    spans = await reader.spans()
    versions = await reader.versions()
    lanes = {
        "evaluating": merged((s.started_at, s.ended_at) for s in spans if s.split == "eval"),
        "sampling": merged((s.started_at, s.ended_at) for s in spans if s.split == "train"),
        "training": merged((v.started_at, v.ended_at) for v in versions if not is_warmup(v)),
    }
    if warmup := merged((v.started_at, v.ended_at) for v in versions if is_warmup(v)):
        lanes["warm-up"] = warmup
    either = merged(lanes["sampling"] + lanes["training"])
    ages = [span.staleness for span in spans if span.staleness is not None]
    return Timeline(
        lanes=lanes,
        training_seconds=length_of(lanes["training"]),
        overlap_seconds=max(
            length_of(lanes["sampling"]) + length_of(lanes["training"]) - length_of(either), 0
        ),
        trained_steps=len(ages),
        max_staleness=max(ages, default=None),
        staleness_bound=((await reader.settings()).get("train") or {}).get("max_staleness"),
    )


def format_timeline(timeline: Timeline) -> str:
    everything = merged(interval for lane in timeline.lanes.values() for interval in lane)
    if not length_of(everything):
        return "Nothing has been sampled yet."
    start = everything[0][0]
    end = everything[-1][1]
    step = (end - start) / _COLUMNS
    lines = []
    for name, lane in timeline.lanes.items():
        cells = (_busy(lane, start + n * step, start + (n + 1) * step) for n in range(_COLUMNS))
        shades = "".join(_SHADES[min(int(busy * 3) + (busy > 0), 3)] for busy in cells)
        lines.append(f"{name:<11}|{shades}|")
    lines.append(f"{'':<11}0:00{format_duration(end - start):>{_COLUMNS - 2}}")
    if timeline.training_seconds:
        share = timeline.overlap_seconds / timeline.training_seconds
        lines += [
            f"Sampling overlapped {share:.0%} of {timeline.training_seconds:.0f} s of training.",
            f"The oldest of {timeline.trained_steps} trained steps had staleness "
            f"{timeline.max_staleness}; the bound is {timeline.staleness_bound}.",
        ]
    return "\n".join(lines)


def merged(intervals: Iterable[Interval]) -> list[Interval]:
    joined: list[Interval] = []
    for start, end in sorted(intervals):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def length_of(intervals: Iterable[Interval]) -> float:
    return sum(end - start for start, end in intervals)


def _busy(lane: list[Interval], left: float, right: float) -> float:
    return sum(max(min(end, right) - max(start, left), 0) for start, end in lane) / (right - left)
