"""`signal.alarm` for code that runs on a thread.

Python delivers signals to the main thread alone, and `signal.signal` raises on any other. A reward
that guards itself with an alarm, as math-verify does, catches that error and gives 0. So inside
`Interruptible.run`, the functions for SIGALRM work on a timer of that call's own.
"""

import ctypes
import functools
import signal
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dart.actors import Fault

_CURRENT: ContextVar["Interruptible | None"] = ContextVar("interruptible", default=None)


class Interruptible:
    """One call on a thread, in which its own alarm or another thread can raise an exception."""

    def __init__(self) -> None:
        self.handler: Any = signal.SIG_DFL
        self.thread: int | None = None
        """Set while the call runs."""
        self._lock = threading.RLock()
        self._timer: threading.Timer | None = None
        self._due_at = 0.0

    def run(self, work: Callable[[], object]) -> object:
        """Call `work` on this thread."""
        _CURRENT.set(self)
        try:
            self.thread = threading.get_ident()
            return work()
        finally:
            with self._lock:
                self.thread = None
            self.set_timer(0)

    def interrupt(self, exception: BaseException) -> None:
        """Raise this in the call when it next runs a line of Python, unless it has ended."""
        # Python takes only a class, so this one stands for the instance.
        carrier = type("Carrier", (type(exception),), {"__new__": lambda *_: exception})
        with self._lock:
            if self.thread is not None:
                thread = ctypes.c_ulong(self.thread)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(carrier))

    def set_timer(self, seconds: float) -> float:
        """Replace the alarm, or with 0 cancel it. Return the seconds that the old one had left."""
        with self._lock:
            left = max(self._due_at - time.monotonic(), 0) if self._timer else 0
            if self._timer:
                self._timer.cancel()
                self._timer = None
            if seconds:
                self._due_at = time.monotonic() + seconds
                self._timer = threading.Timer(seconds, self._ring)
                self._timer.daemon = True
                self._timer.start()
            return left

    def _ring(self) -> None:
        with self._lock:
            if self._timer is not threading.current_thread():  # it was replaced just now
                return
            self._timer = None
            try:
                if self.handler == signal.SIG_DFL:
                    raise Fault("an alarm went off, and no handler was set for it")
                if callable(self.handler):
                    self.handler(signal.SIGALRM, None)
            except BaseException as exception:  # noqa: BLE001 - it is meant for the call
                self.interrupt(exception)


@functools.cache
def allow_alarms_on_threads() -> None:
    """Wrap the functions of `signal`. They stay as they are outside `Interruptible.run`."""
    _wrap("signal", _signal, signal.SIGALRM)
    _wrap("getsignal", _getsignal, signal.SIGALRM)
    _wrap("setitimer", _setitimer, signal.ITIMER_REAL)
    _wrap("alarm", _alarm, None)


def _wrap(name: str, stand_in: Callable[..., object], subject: int | None) -> None:
    """Use `stand_in` where the first argument is `subject`, or with None for any argument."""
    real = getattr(signal, name)

    @functools.wraps(real)
    def wrapper(*arguments: Any, **keywords: Any) -> object:
        call = _CURRENT.get()
        # In a forked child, the same thread has become the main one.
        is_main = threading.current_thread() is threading.main_thread()
        if call is None or is_main or call.thread != threading.get_ident():
            return real(*arguments, **keywords)
        if subject is None or arguments[:1] == (subject,):
            return stand_in(call, *arguments, **keywords)
        return real(*arguments, **keywords)

    setattr(signal, name, wrapper)


def _signal(call: Interruptible, _: int, handler: object) -> object:
    previous = call.handler
    call.handler = handler
    return previous


def _getsignal(call: Interruptible, _: int) -> object:
    return call.handler


def _setitimer(call: Interruptible, _: int, seconds: float, __: float = 0) -> tuple[float, float]:
    return call.set_timer(seconds), 0


def _alarm(call: Interruptible, seconds: int) -> int:
    return round(call.set_timer(seconds))
