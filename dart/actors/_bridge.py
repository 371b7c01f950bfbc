"""Runs asyncio-only libraries on a thread of their own, so that callers can use any backend."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

import anyio
from anyio.from_thread import BlockingPortal, start_blocking_portal

Result = TypeVar("Result")


class AsyncioBridge:
    """Runs asyncio-only code for callers on any event loop. `open_asyncio_bridge` makes it."""

    def __init__(self, portal: BlockingPortal, max_calls: int) -> None:
        self._portal = portal
        self._limiter = anyio.CapacityLimiter(max_calls)

    async def run(self, function: Callable[[], Awaitable[Result]], *, timeout: float) -> Result:
        """Await `function()` on the bridge's asyncio loop, and return its result.

        Once it has begun, the call ignores cancellation. It ends by itself or with `TimeoutError`.
        """

        async def bounded() -> Result:
            with anyio.fail_after(timeout):
                return await function()

        def wait() -> Result:
            return self._portal.call(bounded)

        return await anyio.to_thread.run_sync(wait, limiter=self._limiter)


@asynccontextmanager
async def open_asyncio_bridge(max_calls: int) -> AsyncIterator[AsyncioBridge]:
    """Start an asyncio loop on its own thread, which runs at most `max_calls` calls at once."""
    with start_blocking_portal("asyncio") as portal:
        yield AsyncioBridge(portal, max_calls)
