"""A run inside the caller's own program."""

import concurrent.futures
import threading
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial

import anyio
import anyio.lowlevel
from anyio.from_thread import start_blocking_portal

from dart._support.runtime import runtime
from dart.actors import Signal
from dart.app._progress import Observer
from dart.app._run import backend_options, run_observed
from dart.config import Config
from dart.records import Event, Summary

OnEvent = Callable[[Event], object]

_MAX_UNREAD = 10_000


class Run:
    """A run under way, as `open_run` gives it. Iterate over it with `async for` to get its events.

    The events end when the run does. The run never waits for their reader: beyond 10,000 unread
    events, the oldest are replaced by one event of the kind `dropped`.
    """

    def __init__(self) -> None:
        self._inbox = _Inbox()
        self._result: Summary | Exception | None = None
        self._over = anyio.Event()

    def __aiter__(self) -> "Run":
        return self

    async def __anext__(self) -> Event:
        await anyio.lowlevel.checkpoint()
        while (event := self._inbox.take()) is None:
            if self._over.is_set():
                await self.result()
                raise StopAsyncIteration
            await self._inbox.changed.subscribe().wait()
        return event

    async def result(self) -> Summary:
        """Wait for the run to end, and return its summary. It raises the same errors as `arun`."""
        await self._over.wait()
        if self._result is None:
            raise RuntimeError("the run was stopped, since its `async with` block was left")
        if isinstance(self._result, Exception):
            raise self._result
        return self._result

    async def _go(self, config: Config) -> None:
        try:
            self._result = await run_observed(config, self._inbox)
        except Exception as exception:  # noqa: BLE001 - raised in the caller's task, unwrapped
            self._result = exception
        finally:
            self._over.set()
            self._inbox.changed.notify()


class _Inbox(Observer):
    def __init__(self) -> None:
        self.changed = Signal()
        self._events = deque[Event](maxlen=_MAX_UNREAD)
        self._dropped = 0
        self._thread = threading.get_ident()

    def hear(self, event: Event) -> None:
        if len(self._events) == self._events.maxlen:
            self._dropped += 1
        self._events.append(event)
        if threading.get_ident() == self._thread:
            self.changed.notify()

    def take(self) -> Event | None:
        if count := self._dropped:
            self._dropped = 0
            message = f"{count} events were not read in time. The log has them."
            return Event("dropped", runtime().now(), "warning", message, {"count": count})
        return self._events.popleft() if self._events else None


@asynccontextmanager
async def open_run(config: Config) -> AsyncIterator[Run]:
    """Start a run in the background of an `async with` block, which gets its `Run`.

    Leaving the block stops the run cleanly, if it has not ended yet.
    """
    failure = None
    started = Run()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(started._go, config)
        try:
            yield started
        except Exception as exception:  # noqa: BLE001 - raised outside the group, which wraps
            failure = exception
        tasks.cancel_scope.cancel()
    if failure:
        raise failure


async def arun(config: Config, *, on_event: OnEvent | None = None) -> Summary:
    """Start or resume the run in `run.dir`, under asyncio or trio, and return its summary.

    `on_event` is called with each `Event`. Cancel the call to stop the run cleanly. Raises
    `ConfigError` for bad input, and `RemoteError` when a fault stops the run.
    """
    async with open_run(config) as started:
        async for event in started:
            if on_event:
                on_event(event)
        return await started.result()


def run(config: Config, *, on_event: OnEvent | None = None) -> Summary:
    """Start or resume the run in `run.dir`, wait for its end, and return its summary.

    This is `arun` on a thread of its own, with the event loop that `run.backend` chooses. It
    therefore works where a loop is already running, as in a notebook. `KeyboardInterrupt` stops the
    run cleanly.
    """
    with start_blocking_portal(**backend_options(config), name="dart") as portal:
        running = portal.start_task_soon(partial(arun, config, on_event=on_event))
        while not running.done():  # an endless wait misses a signal that another thread took
            concurrent.futures.wait([running], timeout=0.1)
        return running.result()
