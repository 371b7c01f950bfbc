"""Where a live run stands, as a panel or as one line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from rich.console import RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dart._support.means import weighted_mean
from dart.actors import LeaseStatistics
from dart.app import Progress
from dart.report import (
    Outage,
    format_components,
    format_duration,
    format_mean,
    format_reward,
    printable,
)

_BARS = "▁▂▃▄▅▆▇█"


@dataclass(frozen=True)
class Standing:
    """A run's progress, with what the terminal has worked out beside it."""

    progress: Progress
    outage: Outage | None
    seconds_left: float | None
    """During the warm-up, of the warm-up."""


class TimeLeft:
    """Estimates from the pace so far. Pauses do not count, and the warm-up has its own pace."""

    def __init__(self) -> None:
        self._is_warmup: bool | None = None
        self._seen_at = 0.0
        self._seconds = 0.0
        self._first_done = 0.0
        self._done = 0.0

    def note(self, now: float, progress: Progress, *, is_paused: bool) -> None:
        """Take one look at the run."""
        is_warmup = progress.warmup is not None
        self._done = progress.done if progress.warmup is None else progress.warmup
        if is_warmup != self._is_warmup:
            self._is_warmup = is_warmup
            self._seconds = 0
            self._first_done = self._done
        elif not is_paused:
            self._seconds += now - self._seen_at
        self._seen_at = now

    def seconds(self) -> float | None:
        """None until the run has come further than at the first look."""
        gained = self._done - self._first_done
        return self._seconds / gained * (1 - self._done) if gained > 0 else None


def as_panel(standing: Standing, elapsed: str) -> RenderableType:
    """The rows that a terminal keeps at its bottom."""
    progress = standing.progress
    bar = Table.grid(padding=(0, 1))
    bar.add_row(ProgressBar(1, progress.done, width=28), f"{_percent(progress)}, {elapsed} so far")
    panel = Table.grid(padding=(0, 2))
    panel.add_column(style="bold")
    panel.add_row("Phase", Text(printable(_phase(standing)), "yellow" if standing.outage else ""))
    panel.add_row("Progress", bar)
    panel.add_row("Time left", _time_left(standing))
    panel.add_row("Episodes", _episodes(progress))
    panel.add_row("Success", _success(progress))
    for name, text in _rewards(progress):
        panel.add_row(name.capitalize(), Text(printable(text)))
    if len(progress.trend) > 1:
        panel.add_row("Trend", f"{_sparkline(progress.trend)}  {_trend(progress.trend)}")
    panel.add_row("Policy", f"version {progress.version}")
    panel.add_row("Environments", _use(progress.environments))
    panel.add_row("Model slots", _use(progress.model_slots))
    return panel


def as_line(standing: Standing) -> str:
    """The same for a file or a pipe."""
    progress = standing.progress
    left = standing.seconds_left
    eta = "unknown" if left is None or progress.warmup is not None else format_duration(left)
    parts = [
        f"{_percent(progress)}, ETA {eta}",
        _phase(standing),
        _episodes(progress),
        f"success {_success(progress)}",
        *(f"{name} {text}" for name, text in _rewards(progress)),
        *([_trend(progress.trend)] if len(progress.trend) > 1 else []),
        f"version {progress.version}",
        f"environments {_use(progress.environments)}",
        f"model slots {_use(progress.model_slots)}",
    ]
    return " | ".join(parts)


def _phase(standing: Standing) -> str:
    progress = standing.progress
    if outage := standing.outage:
        since = datetime.fromtimestamp(outage.started_at)
        return f"paused since {since:%H:%M:%S}, while the {outage.boundary} is down"
    activities = []
    if progress.warmup is not None:
        activities.append(f"warm-up {int(progress.warmup * 100)}% done")
    if progress.evaluating:
        activities.append(f"evaluating version {', '.join(map(str, progress.evaluating))}")
    elif progress.episodes.running:
        activities.append("sampling")
    if progress.is_updating:
        activities.append("training")
    return " and ".join(activities) or "waiting for the next weights or episode"


def _time_left(standing: Standing) -> str:
    if standing.seconds_left is None:
        return "unknown"
    left = f"about {format_duration(standing.seconds_left)}"
    return left if standing.progress.warmup is None else f"{left} of the warm-up"


def _percent(progress: Progress) -> str:
    return f"{int(progress.done * 100)}%"


def _episodes(progress: Progress) -> str:
    counts = progress.episodes
    return f"{counts.scored} scored, {counts.fault} faults, {counts.running} running"


def _success(progress: Progress) -> str:
    recent = progress.recent_successes
    text = f"{sum(recent) / len(recent):.0%} of the last {len(recent)}" if recent else "unknown"
    if not (progress.success_is_defined or any(recent)):
        text = "not defined, since rollout.success_at is unset"
    if progress.given_up:
        text += f", {progress.given_up} given up in all"
    if progress.tasks_set_aside:
        text += f", tasks set aside: {progress.tasks_set_aside}"
    return text


def _rewards(progress: Progress) -> Iterator[tuple[str, str]]:
    """Of the same episodes as the success rate. Rewards of 0 or 1 say no more than that."""
    recent = progress.recent_rewards
    if recent and not recent.are_binary:
        yield "mean reward", format_mean(*recent.mean)
    if recent and recent.scores:
        yield "components", format_components(recent.scores)


def _trend(means: Sequence[float]) -> str:
    """Compares the first quarter with the last, since one stretch alone is noisy."""
    count = max(len(means) // 4, 1)
    first = weighted_mean(means[:count], [1] * count)
    last = weighted_mean(means[-count:], [1] * count)
    width = abs(last - first)
    change = f"from {format_reward(first, width=width)} to {format_reward(last, width=width)}"
    return f"training reward {change} since this start"


def _sparkline(means: Sequence[float]) -> str:
    lowest = min(means) / 2  # halves, so that no difference overflows
    span = max(means) / 2 - lowest or 1
    return "".join(_BARS[round((mean / 2 - lowest) / span * (len(_BARS) - 1))] for mean in means)


def _use(slots: LeaseStatistics) -> str:
    waiting = f", {slots.waiting} waiting" if slots.waiting else ""
    return f"{slots.in_use}/{slots.capacity}{waiting}"
