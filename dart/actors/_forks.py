"""What a process must not keep when a user's code forks it, as multiprocessing does."""

import ctypes
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PR_SET_PDEATHSIG = 1

_private_descriptors: set[int] = set()
_this_thread = threading.local()


@contextmanager
def kept_from_forks(descriptor: int) -> Iterator[None]:
    """Keep a lock or a lifeline out of forked children, so that it ends with this process."""
    _private_descriptors.add(descriptor)
    try:
        yield
    finally:
        _private_descriptors.discard(descriptor)


def end_forks_with_this_thread() -> None:
    """On Linux, have each process that this thread forks killed when the thread ends."""
    if sys.platform == "linux":
        _this_thread.prctl = ctypes.CDLL(None).prctl
        _this_thread.pid = os.getpid()


def _after_fork_in_child() -> None:
    while _private_descriptors:
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, _private_descriptors.pop(), inheritable=False)  # its owner will close it
        os.close(null)
    if hasattr(_this_thread, "prctl"):
        _this_thread.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != _this_thread.pid:  # the parent has died already
            os._exit(1)
        _this_thread.pid = os.getpid()


os.register_at_fork(after_in_child=_after_fork_in_child)
