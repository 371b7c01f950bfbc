"""The template process, which imports the reward once and forks a worker whenever dart asks.

    template ─┬─ keeper ── worker ── the reward's own children
              └─ keeper ── worker

A worker's keeper holds a lifeline to dart. When that closes, or the worker ends, the keeper kills
everything below it.
"""

import gc
import os
import signal
import socket
import stat
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from dart.actors import _reaper, describe
from dart.gateway.rewards._messages import Imported, Setup, decode, encode
from dart.gateway.rewards._worker import Worker

_FORK_FIRST = "--fork-first"
_THREAD_THAT_NO_FORK_NEEDS = b"jemalloc"  # pandas starts it, through pyarrow
_THREAD_END_POLLS = 10


def main() -> None:
    """Run as `python -m dart.gateway.rewards CONTROL_FD SETUP [--fork-first]`."""
    control = socket.socket(fileno=int(sys.argv[1]))
    control.set_inheritable(False)
    setup = decode(sys.argv[2].encode(), Setup)
    has_reported = _FORK_FIRST in sys.argv
    worker = Worker(setup)
    if not has_reported:
        connections = _count_connections()
        imported = Imported(os.getpid()) if setup.may_keep_state else _import(worker)
        control.sendall(encode(imported))
        if _has_threads() or _count_connections() > connections:
            # A fork would lose those threads, and share those connections.
            control.set_inheritable(True)
            os.execv(sys.executable, [*sys.orig_argv, _FORK_FIRST])
    _fork_on_request(control, worker)


def _import(worker: Worker) -> Imported:
    try:
        return Imported(os.getpid(), worker.state())
    except BaseException as exception:  # noqa: BLE001 - dart gets it as data
        return Imported(os.getpid(), error=describe(exception))


def _has_threads() -> bool:
    """Those of compiled code count too: a forked OpenMP would wait for its threads forever."""
    if threading.active_count() > 1:
        return True
    if not _has_native_threads():
        return False
    # Libraries that are made to be forked, as NumPy's OpenBLAS is, end their threads at a fork.
    child = os.fork()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    for _ in range(_THREAD_END_POLLS):  # a thread is listed for a moment after its end
        if not _has_native_threads():
            return False
        time.sleep(0.01)
    return True


def _has_native_threads() -> bool:
    names = []
    for thread in Path("/proc/self/task").glob("*"):
        with suppress(OSError):
            names.append((thread / "comm").read_bytes())
    return sum(not name.startswith(_THREAD_THAT_NO_FORK_NEEDS) for name in names) > 1


def _count_connections() -> int:
    count = 0
    for descriptor in Path("/dev/fd").iterdir():
        with suppress(OSError):
            mode = os.fstat(int(descriptor.name)).st_mode
            count += stat.S_ISSOCK(mode) or stat.S_ISFIFO(mode)
    return count


def _fork_on_request(control: socket.socket, worker: Worker) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that no keeper is left as a zombie
    gc.freeze()  # the collector would copy every shared page into every worker
    while True:
        _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
        if not descriptors:
            return
        connection, lifeline = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        with connection, lifeline:
            connection.set_inheritable(False)
            _fork(partial(_keep, worker, connection, lifeline), closing=control)


def _keep(worker: Worker, connection: socket.socket, lifeline: socket.socket) -> None:
    """Start the worker, and tell dart its exit code once all its descendants are gone."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setpgid(0, 0)  # a reward that signals its process group hits no other worker
    _reaper.adopt_orphans()
    child = _fork(partial(worker.serve, connection), closing=lifeline)
    connection.close()
    try:
        code = _reaper.watch(child, lifeline.fileno(), _reaper.catch_signals())
    finally:
        _reaper.kill_descendants()
    with suppress(OSError):
        lifeline.sendall(str(code).encode())


def _fork(work: Callable[[], None], closing: socket.socket) -> int:
    """Run `work` in a child process, which ends with it."""
    child = os.fork()
    if child:
        return child
    try:
        closing.close()
        work()
    except BaseException:  # noqa: BLE001 - the child must never return into its parent's code
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    main()
