"""Waiting until the screen has stood still for long enough to be trusted."""

import math
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import anyio
from anyio.lowlevel import RunVar

from dart._support.images import Point
from dart.envs._gui.screens import Screen

Screenshot = Callable[[], Awaitable[bytes]]

_THREADS = RunVar[anyio.CapacityLimiter]("settling threads")


@dataclass(frozen=True)
class Patience:
    """How long to wait for a screen to settle, in seconds."""

    cap: float
    quiet: float
    """The stillness that ends the wait. A splash screen or a late dialog takes less than this."""
    unmoved: float = 0
    """The least wait while the screen is as it was before, since an application may be slow."""
    growth: float = 0
    """Stillness that is added for each second of changing. What has been slow may go on so."""

    @classmethod
    def after_reset(cls, cap: float) -> "Patience":
        return cls(cap, cap / 8)

    @classmethod
    def after_action(cls, cap: float) -> "Patience":
        return cls(cap, cap / 4, cap * 3 / 4, growth=1)


async def settle(
    screenshot: Screenshot,
    patience: Patience,
    before: bytes | None = None,
    pointers: Sequence[Point] = (),
    most_looks: float = math.inf,
) -> bytes:
    """Wait until the screen has settled, and return the newest screenshot.

    `before` is the screen before the action. A VM draws its mouse pointer, so `pointers` has where
    that was and is. It takes at most `most_looks` screenshots, spread over the longest wait.
    """
    if most_looks < 2:
        await anyio.sleep(patience.cap)
        return await screenshot()
    looks_left = most_looks - 1
    began = still_since = taken = anyio.current_time()
    latest = await screenshot()
    anchor = Screen(latest)
    alike = {latest}
    end = began + patience.cap
    earliest = began
    while looks_left and anyio.current_time() < end:
        due = max(still_since + patience.quiet + patience.growth * (still_since - began), earliest)
        if taken >= due:
            if not (before and await _look_alike(Screen(before), anchor, pointers)):
                break
            before = None
            earliest = began + patience.unmoved
            continue
        look = min(due, end, taken + patience.quiet / _looks(patience))
        look = max(look, taken + (end - taken) / looks_left)
        looks_left -= 1
        await anyio.sleep_until(look)
        taken = max(look, anyio.current_time())
        latest = await screenshot()
        # Against the first of the still screens, so that a slow creep adds up to a change.
        if latest in alike or await _look_alike(anchor, screen := Screen(latest)):
            alike.add(latest)
        else:
            anchor = screen
            alike = {latest}
            still_since = taken
            before = None
            earliest = began
    return latest


def _looks(patience: Patience) -> int:
    """In one quiet period. Each costs the VM about a tenth of a second."""
    return max(min(round(patience.quiet / 0.25), 8), 1)


async def _look_alike(first: Screen, second: Screen, pointers: Sequence[Point] = ()) -> bool:
    if first.png == second.png:
        return True
    threads = _THREADS.get(None)  # its own, so that no write waits behind decoding
    if threads is None:
        threads = anyio.CapacityLimiter(os.cpu_count() or 1)
        _THREADS.set(threads)
    return await anyio.to_thread.run_sync(first.looks_like, second, pointers, limiter=threads)
