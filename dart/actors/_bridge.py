"""Runs asyncio-only libraries on a thread of their own, so that callers can use any backend."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

Result = TypeVar("Result")


class AsyncioBridge:
    def __init__(self, portal: BlockingPortal, max_calls: int) -> None:
        self._portal = portal
        self._limiter = anyio.CapacityLimiter(max_calls)

    async def run(self, function: Callable[[], Awaitable[Result]], *, timeout: float) -> Result:
        """Once begun, a call ignores cancellation and ends by itself or with `TimeoutError`."""

        async def bounded() -> Result:
            with anyio.fail_after(timeout):
                return await function()

        def wait() -> Result:
            return self._portal.call(bounded)

        return await anyio.to_thread.run_sync(wait, limiter=self._limiter)


@asynccontextmanager
async def open_asyncio_bridge(max_calls: int) -> AsyncIterator[AsyncioBridge]:
    """A bridge that carries at most `max_calls` calls at once."""
    with start_blocking_portal("asyncio") as portal:
        yield AsyncioBridge(portal, max_calls)
