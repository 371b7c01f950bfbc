"""Threads for a reward that stays in dart's process.

They are daemons, unlike anyio's, so that a stuck reward cannot keep the program from exiting. They
never end, since a process that one of them has forked dies with it.
"""

import contextvars
import queue
import threading
from collections.abc import Callable
from contextlib import suppress

import anyio
import anyio.from_thread
import anyio.lowlevel

from dart._support.alarms import Interruptible
from dart._support.freezes import HEARTBEAT_SECONDS, exit_on_freeze
from dart.actors import ErrorDict, RemoteError, describe
from dart.actors._forks import end_forks_with_this_thread


class _Abandoned(BaseException):
    """Raised inside a reward that nobody waits for any more."""


class _Job:
    """One call, from the event loop to a thread and back."""

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._context = contextvars.copy_context()
        self._loop = anyio.lowlevel.current_token()
        self._done = anyio.Event()
        self._interruptible = Interruptible()
        self._given: object = None
        self._error: ErrorDict | None = None

    def run(self) -> None:
        """Do the work on this thread, where `anyio.from_thread` leads back to the caller's loop."""
        anyio.from_thread.threadlocals.current_token = self._loop  # type: ignore[attr-defined]
        try:
            self._given = self._context.run(self._interruptible.run, self._work)
        except BaseException as exception:  # noqa: BLE001 - the caller gets it as data
            self._error = describe(exception)

    def report(self) -> None:
        """Wake the caller, unless its event loop has ended."""
        with suppress(RuntimeError):
            anyio.from_thread.run_sync(self._done.set, token=self._loop)

    async def result(self, beat: Callable[[], None]) -> object:
        """Wait for what the work gives. A cancellation interrupts its next line of Python."""
        try:
            while not self._done.is_set():
                with anyio.move_on_after(HEARTBEAT_SECONDS):
                    await self._done.wait()
                beat()
        finally:
            self._interruptible.interrupt(_Abandoned())
        if self._error:
            raise RemoteError(self._error)
        return self._given


_idle: list[queue.SimpleQueue[_Job]] = []
"""The inboxes of the threads that have no job."""


async def run_on_thread(work: Callable[[], object], timeout: float) -> object:
    """Return what `work` gives. If it freezes the event loop past `timeout`, dart may exit.

    There are as many threads as there have been calls at once.
    """
    job = _Job(work)
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], name="dart reward", daemon=True).start()
    with exit_on_freeze(2 * timeout) as beat:
        inbox.put(job)
        return await job.result(beat)


def _serve(inbox: queue.SimpleQueue[_Job]) -> None:
    end_forks_with_this_thread()
    while True:
        job = inbox.get()
        job.run()
        job.report()
        del job  # with its task and answer
        _idle.append(inbox)
