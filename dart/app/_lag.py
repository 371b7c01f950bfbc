"""How late the event loop wakes its tasks, which shows when the coordinator itself is too busy."""

import math
import time
from collections import Counter
from collections.abc import Callable

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime

_INTERVAL = 0.1
_SIMULATED_INTERVAL = 2
_MAX_MS = 10_000
_WINDOW_SECONDS = 2
_BUSY = 0.5
"""The share of a window from which the log says that the event loop was busy."""


class LoopLag:
    """Counts by how many milliseconds each of its own short sleeps overran. Each is one `beat`."""

    def __init__(self, beat: Callable[[], None], log: FilteringBoundLogger) -> None:
        self._beat = beat
        self._log = log
        self._milliseconds = Counter[int]()

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        task_status.started()
        interval = _INTERVAL if runtime().real else _SIMULATED_INTERVAL
        while runtime().may_stall:
            await self._watch_one_window(interval)
        await anyio.sleep_forever()

    async def _watch_one_window(self, interval: float) -> None:
        """Code that computes shows in the thread's CPU time, and code that blocks in the lag."""
        began = anyio.current_time()
        cpu_before = time.thread_time()
        late = 0.0
        try:
            while anyio.current_time() - began < _WINDOW_SECONDS:
                self._beat()
                due = anyio.current_time() + interval
                await anyio.sleep_until(due)
                lag = anyio.current_time() - due
                late += lag
                self._milliseconds[min(math.ceil(lag * 1000), _MAX_MS)] += 1
        finally:  # the run's end cuts the last window short
            busy = max(late, time.thread_time() - cpu_before)
            if runtime().real and busy > _BUSY * max(anyio.current_time() - began, interval):
                self._log.info("busy", seconds=round(busy, 3))

    def p99_ms(self) -> int | None:
        """Return the 99th percentile of the lag, or None if nothing was measured."""
        left = self._milliseconds.total() / 100
        for lag, count in sorted(self._milliseconds.items(), reverse=True):
            left -= count
            if left < 0:
                return lag
        return None
