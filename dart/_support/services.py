"""Running a player's or a provider's services for one short job, with no supervisor."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import anyio

from dart.actors import Child


@asynccontextmanager
async def running(services: Iterable[Child]) -> AsyncIterator[None]:
    """Start them in order, and cancel them after the block. None is restarted if it fails."""
    async with anyio.create_task_group() as tasks:
        for child in services:
            await tasks.start(child.run)
        yield
        tasks.cancel_scope.cancel()
