"""How late the event loop wakes its tasks, which shows when the coordinator itself is too busy."""

import math
from collections import Counter
from collections.abc import Callable

import anyio
from anyio.abc import TaskStatus

from dart._support.runtime import runtime

_INTERVAL = 0.1
_SIMULATED_INTERVAL = 2
_MAX_MS = 10_000


class LoopLag:
    """Counts by how many milliseconds each of its own short sleeps overran. Each is one `beat`."""

    def __init__(self, beat: Callable[[], None]) -> None:
        self._beat = beat
        self._milliseconds = Counter[int]()

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        task_status.started()
        interval = _INTERVAL if runtime().real else _SIMULATED_INTERVAL
        while runtime().may_stall:
            self._beat()
            due = anyio.current_time() + interval
            await anyio.sleep_until(due)
            lag = math.ceil((anyio.current_time() - due) * 1000)
            self._milliseconds[min(lag, _MAX_MS)] += 1
        await anyio.sleep_forever()

    def p99_ms(self) -> int | None:
        """Return the 99th percentile of the lag, or None if nothing was measured."""
        left = self._milliseconds.total() / 100
        for lag, count in sorted(self._milliseconds.items(), reverse=True):
            left -= count
            if left < 0:
                return lag
        return None
