"""The first Ctrl-C stops cleanly, and the second at once."""

import functools
import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import anyio

from dart.app import Observer
from dart.cli._exit import INTERRUPTED

Result = TypeVar("Result")

_SHOW_CURSOR = b"\x1b[?25h\n"


async def until_signalled(
    work: Callable[[], Awaitable[Result]], observer: Observer
) -> Result | None:
    """None if a signal cancelled the work."""
    result = None
    hangup = [] if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else [signal.SIGHUP]  # nohup
    _keep_signals_from_forks()
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, *hangup) as signals:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_stop_on_signal, signals, tasks.cancel_scope, observer)
            result = await work()
            tasks.cancel_scope.cancel()
    return result


@functools.cache
def _keep_signals_from_forks() -> None:
    """A forked child would pass its signals on, so that `Process.terminate` stopped the run."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    handlers[signal.SIGINT] = signal.default_int_handler
    forking = threading.local()

    def block() -> None:
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, handlers)

    def unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def restore_handlers() -> None:
        signal.set_wakeup_fd(-1)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        unblock()

    os.register_at_fork(before=block, after_in_parent=unblock, after_in_child=restore_handlers)


async def _stop_on_signal(
    signals: AsyncIterator[signal.Signals], scope: anyio.CancelScope, observer: Observer
) -> None:
    await anext(signals)
    signal.signal(signal.SIGINT, _exit_at_once)
    observer.tell("Stopping. Press Ctrl-C again to stop at once.", warning=True)
    scope.cancel()


def _exit_at_once(*_: object) -> None:
    """Safe, because children die with this process, and a resume stops its VMs."""
    if os.isatty(1):
        os.write(1, _SHOW_CURSOR)
    os._exit(INTERRUPTED)
