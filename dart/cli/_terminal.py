"""What `dart run` shows: one live panel on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Self

import anyio
from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

from dart.app import Observer, Progress
from dart.cli._panel import Standing, TimeLeft, as_line, as_panel
from dart.records import Event
from dart.report import Outages, format_duration, printable

_PANEL_SECONDS = 0.5
_LINE_SECONDS = 15
_STARTING = "Waiting for the environment and the model to start."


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
        self._time_left = TimeLeft()
        self._outages = Outages()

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

    def hear(self, event: Event) -> None:
        if event.kind == "outage":
            self._outages.begin(event.time, event.data["error"])
        elif event.kind == "recovered":
            self._outages.recover(event.time, event.data["boundary"])

    def watch(self, progress: Callable[[], Progress]) -> None:
        self._progress = progress
        self._time_left = TimeLeft()

    async def keep_fresh(self) -> None:
        next_line = time.monotonic() + _LINE_SECONDS
        while True:
            progress = self._progress() if self._progress else None
            if progress:
                is_paused = self._outages.current() is not None
                self._time_left.note(time.monotonic(), progress, is_paused=is_paused)
            if self._live:
                with suppress(OSError):
                    self._live.update(self._panel(progress), refresh=True)
            elif time.monotonic() >= next_line:
                next_line = time.monotonic() + _LINE_SECONDS
                self.tell(self._line(progress))
            await anyio.sleep(_PANEL_SECONDS)

    def _panel(self, progress: Progress | None) -> RenderableType:
        if progress is None:
            return Text(f"[{self._elapsed()}] {_STARTING}", style="dim")
        return as_panel(self._standing(progress), self._elapsed())

    def _line(self, progress: Progress | None) -> str:
        return as_line(self._standing(progress)) if progress else _STARTING

    def _standing(self, progress: Progress) -> Standing:
        return Standing(progress, self._outages.current(), self._time_left.seconds())

    def _elapsed(self) -> str:
        return format_duration(time.monotonic() - self._started)
