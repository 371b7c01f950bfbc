"""The seams through which time, chance and I/O reach a run. The simulator brings its own."""

import os
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar

import anyio

from dart.actors import Worker

if TYPE_CHECKING:  # slow to load, and reading a run needs no network
    import httpx

Result = TypeVar("Result")


class Runtime:
    """The real one."""

    real = True
    """If not, nothing has to survive a power cut, and no limit of the machine is looked at."""
    may_stall = True
    """If not, the event loop is never late, and need not be watched."""

    def now(self) -> float:
        return time.time()

    def new_id(self) -> str:
        return uuid.uuid4().hex

    async def on_disk(self, work: Callable[[], Result]) -> Result:
        """Run blocking work on files."""
        return await anyio.to_thread.run_sync(work)

    async def in_database(self, work: Callable[[], Result], turn: anyio.CapacityLimiter) -> Result:
        """Run a blocking transaction. Once begun, it ignores cancellation."""
        return await anyio.to_thread.run_sync(work, limiter=turn)

    def flush(self, descriptor: int) -> None:
        os.fsync(descriptor)

    def network(self) -> "httpx.AsyncClient | None":
        """What stands in for every HTTP client, if anything does."""
        return None

    def learner(self) -> AbstractAsyncContextManager[Worker[Any]] | None:
        """What stands in for the learner's process, if anything does."""
        return None


RUNTIME = ContextVar("runtime", default=Runtime())  # noqa: B039 - it has no state
runtime = RUNTIME.get
