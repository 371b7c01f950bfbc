"""A way out for a process whose Python has frozen, as one operation such as `9**9**9` freezes it.

No other thread and no signal handler runs then. So a timer of the kernel ends the process, after
`faulthandler` has printed where each thread stands. The timer counts CPU time, which a suspended
process does not spend.
"""

import faulthandler
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

HEARTBEAT_SECONDS = 0.5

_STDERR = 2
_LEAST_SECONDS = 5

_is_allowed = False
_watchers = 0


def allow_exit_on_freeze() -> None:
    """Switch this on. It is for a process that is dart's own, and not for a library's caller."""
    global _is_allowed
    _is_allowed = True
    faulthandler.register(signal.SIGVTALRM, _STDERR, chain=True)


@contextmanager
def exit_on_freeze(seconds: float) -> Iterator[Callable[[], None]]:
    """End the process if it computes for `seconds` between two calls of the yielded function."""
    global _watchers

    def beat() -> None:
        if _is_allowed:
            # Native threads on every core may compute between two heartbeats.
            least = _LEAST_SECONDS + (os.cpu_count() or 1)
            signal.setitimer(signal.ITIMER_VIRTUAL, max(seconds, least))

    _watchers += 1
    try:
        beat()
        yield beat
    finally:
        _watchers -= 1
        if _is_allowed and not _watchers:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
