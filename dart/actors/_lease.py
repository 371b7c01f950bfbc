"""Bounded access to something scarce."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio

from dart.actors._signal import Signal


@dataclass(frozen=True)
class LeaseStatistics:
    """A `LeasePool`'s capacity, the leases in use, and the tasks that wait for one."""

    capacity: int
    in_use: int
    waiting: int


class LeasePool:
    """Limits the use of something scarce to `capacity` leases, granted in the order asked for."""

    def __init__(self, capacity: int) -> None:
        self._limiter = anyio.CapacityLimiter(capacity)
        self._freed = Signal()

    @asynccontextmanager
    async def lease(self) -> AsyncIterator[None]:
        """Hold one lease. Giving it back never waits, so cancellation cannot leak it."""
        holder = object()
        await self._limiter.acquire_on_behalf_of(holder)
        try:
            yield
        finally:
            self._limiter.release_on_behalf_of(holder)
            self._freed.notify()

    async def wait_until_free(self) -> None:
        """Return once a lease can be had, without taking it."""
        while self._limiter.available_tokens < 1:
            await self._freed.subscribe().wait()

    def resize(self, capacity: int) -> None:
        """Change the capacity. Leases that are already held above it run to their end."""
        self._limiter.total_tokens = capacity
        self._freed.notify()

    def statistics(self) -> LeaseStatistics:
        """Return how many leases are allowed, held and waited for."""
        now = self._limiter.statistics()
        return LeaseStatistics(int(now.total_tokens), now.borrowed_tokens, now.tasks_waiting)
