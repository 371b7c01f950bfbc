"""Waiting until the screen has stood still for long enough to be trusted."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

Screenshot = Callable[[], Awaitable[bytes]]


@dataclass(frozen=True)
class Patience:
    """In seconds."""

    cap: float
    quiet: float
    """The stillness that ends the wait. A splash screen or a late dialog takes less than this."""
    unmoved: float = 0
    """The least wait while the screen is as it was before, since an application may be slow."""

    @classmethod
    def after_reset(cls, cap: float) -> "Patience":
        return cls(cap, cap / 8)

    @classmethod
    def after_action(cls, cap: float) -> "Patience":
        return cls(cap, cap / 4, cap / 2)


async def settle(screenshot: Screenshot, patience: Patience, before: bytes | None) -> bytes:
    """Gives the newest screenshot. `before` is the screen before the action."""
    began = still_since = anyio.current_time()
    anchor = latest = await screenshot()
    alike, taken = {anchor}, began
    moved = before is None or not await _look_alike(before, anchor)
    while True:
        due = still_since + patience.quiet
        due = min(due if moved else max(due, began + patience.unmoved), began + patience.cap)
        if taken >= due:
            return latest
        await anyio.sleep_until(look := min(due, taken + patience.quiet / _looks(patience)))
        taken, latest = max(look, anyio.current_time()), await screenshot()
        # Against the first of the still screens, so that a slow creep adds up to a change.
        if latest in alike or await _look_alike(anchor, latest):
            alike.add(latest)
        else:
            anchor, alike, still_since, moved = latest, {latest}, taken, True


def _looks(patience: Patience) -> int:
    """In one quiet period. Each costs the VM about a tenth of a second."""
    return max(min(round(patience.quiet / 0.25), 8), 1)


async def _look_alike(first: bytes, second: bytes) -> bool:
    from dart.envs.osworld._screens import look_alike  # Pillow is slow to load

    return first == second or await anyio.to_thread.run_sync(look_alike, first, second)
