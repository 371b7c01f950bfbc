"""What `dart run` shows: one live panel on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Self

import anyio
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from dart.actors import LeaseStatistics
from dart.app import Observer, Progress
from dart.report import format_components, format_duration, format_mean, printable

_PANEL_SECONDS = 0.5
_LINE_SECONDS = 15


class Lines(Observer):
    """For commands that show no progress."""

    def tell(self, message: str, *, warning: bool = False) -> None:
        print(printable(message), file=sys.stderr, flush=True)


class View(Observer):
    def __init__(self) -> None:
        console = Console(markup=False, highlight=False, emoji=False)
        live = sys.stdout.isatty() and not console.is_dumb_terminal
        self._live = Live(console=console, auto_refresh=False, transient=True) if live else None
        self._started = time.monotonic()
        self._progress: Callable[[], Progress] | None = None
        self._first: tuple[float, float] | None = None
        """The time and the share done at the first look, from which the ETA is drawn."""

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def tell(self, message: str, *, warning: bool = False) -> None:
        line = f"[{self._elapsed()}] {printable(message)}"
        with suppress(OSError):  # a closed pipe or terminal must not stop the run
            if self._live:
                self._live.console.print(line, style="yellow" if warning else "", soft_wrap=True)
            else:
                print(line, file=sys.stderr if warning else sys.stdout, flush=True)

    def watch(self, progress: Callable[[], Progress]) -> None:
        self._progress = progress
        self._first = None

    async def keep_fresh(self) -> None:
        next_line = time.monotonic() + _LINE_SECONDS
        while True:
            progress = self._progress() if self._progress else None
            if progress and not self._first:
                self._first = time.monotonic(), progress.done
            if self._live:
                with suppress(OSError):
                    self._live.update(self._panel(progress), refresh=True)
            elif time.monotonic() >= next_line:
                next_line = time.monotonic() + _LINE_SECONDS
                self.tell(self._line(progress))
            await anyio.sleep(_PANEL_SECONDS)

    def _panel(self, progress: Progress | None) -> RenderableType:
        if progress is None:
            return Text(f"[{self._elapsed()}] {self._line(None)}", style="dim")
        bar = Table.grid(padding=(0, 1))
        bar.add_row(
            ProgressBar(1, progress.done, width=28),
            f"{self._share(progress)}, {self._elapsed()} so far",
        )
        panel = Table.grid(padding=(0, 2))
        panel.add_column(style="bold")
        panel.add_row("Progress", bar)
        panel.add_row("Episodes", _episodes(progress))
        panel.add_row("Success", _success(progress))
        for name, text in _rewards(progress):
            panel.add_row(name.capitalize(), Text(printable(text)))
        panel.add_row("Policy", _version(progress))
        panel.add_row("Environments", _use(progress.environments))
        panel.add_row("Model slots", _use(progress.model_slots))
        return panel

    def _line(self, progress: Progress | None) -> str:
        if progress is None:
            return "Waiting for the environment and the model to start."
        rewards = "".join(f"{name} {text} | " for name, text in _rewards(progress))
        return (
            f"{self._share(progress)} | {_episodes(progress)} | success {_success(progress)} | "
            f"{rewards}{_version(progress)} | environments {_use(progress.environments)} | "
            f"model slots {_use(progress.model_slots)}"
        )

    def _share(self, progress: Progress) -> str:
        eta = "unknown"
        if self._first and (gained := progress.done - self._first[1]) > 0:
            eta = format_duration(
                (time.monotonic() - self._first[0]) / gained * (1 - progress.done)
            )
        return f"{int(progress.done * 100)}%, ETA {eta}"

    def _elapsed(self) -> str:
        return format_duration(time.monotonic() - self._started)


def _episodes(progress: Progress) -> str:
    counts = progress.episodes
    return f"{counts.scored} scored, {counts.fault} faults, {counts.running} running"


def _success(progress: Progress) -> str:
    recent = progress.recent_successes
    text = f"{sum(recent) / len(recent):.0%} of the last {len(recent)}" if recent else "unknown"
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


def _version(progress: Progress) -> str:
    if progress.warmup is None:
        return f"version {progress.version}"
    return f"version {progress.version}, warm-up {int(progress.warmup * 100)}% done"


def _use(slots: LeaseStatistics) -> str:
    return f"{slots.in_use}/{slots.capacity}" + (
        f", {slots.waiting} waiting" if slots.waiting else ""
    )
