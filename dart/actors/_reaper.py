"""Stands between a parent and its child, so that no descendant outlives either.

Run as `python _reaper.py LIFELINE_FD SCRATCH COMMAND...`. The parent holds the other end of the
lifeline, which closes however the parent dies. Process groups are not enough, since Chromium and
torchrun start their own; on Linux the reaper adopts every orphan below it instead. Last, it removes
the folder SCRATCH, unless that is an empty string.
"""

import ctypes
import os
import resource
import selectors
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127


def _parents() -> dict[int, int]:
    if sys.platform != "linux":
        table = subprocess.check_output(["ps", "-axo", "pid=,ppid="], text=True)
        return {int(pid): int(parent) for pid, parent in map(str.split, table.splitlines())}
    parents = {}
    for process in Path("/proc").iterdir():
        with suppress(OSError, ValueError, IndexError):
            after_name = (process / "stat").read_bytes().rpartition(b")")[2]
            parents[int(process.name)] = int(after_name.split()[1])
    return parents


def kill_descendants() -> None:
    """Kill every process below this one, and wait for them."""
    with suppress(ChildProcessError):  # raised once nothing is left to wait for
        while True:
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            parents, family = _parents(), [os.getpid()]
            for member in family:
                family.extend(pid for pid, parent in parents.items() if parent == member)
            for pid in family[1:]:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, signal.SIGKILL)
            os.wait()


def adopt_orphans() -> None:
    """On Linux, become the parent of each descendant whose own parent ends."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def catch_signals() -> int:
    """Return a descriptor from which SIGCHLD and SIGTERM can be read from now on."""
    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return signals


def watch(child: int, lifeline: int, signals: int) -> int:
    """Wait until the child ends or the lifeline closes, and give the child's exit code."""
    with selectors.DefaultSelector() as selector:
        selector.register(lifeline, selectors.EVENT_READ)
        selector.register(signals, selectors.EVENT_READ)
        while True:
            ended, status = os.waitpid(-1, os.WNOHANG)
            if ended == child:
                return os.waitstatus_to_exitcode(status)
            if ended:  # an orphan, and there may be more
                continue
            if any(key.fd == lifeline for key, _ in selector.select()):
                return -signal.SIGKILL
            if signal.SIGTERM in os.read(signals, 512):
                os.kill(child, signal.SIGTERM)


def _run(command: list[str], lifeline: int) -> int:
    signals = catch_signals()
    try:
        child = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return _CANNOT_START
    return watch(child, lifeline, signals)


def _exit_as(code: int) -> None:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    sys.exit(code)


def main() -> None:
    lifeline, scratch = int(sys.argv[1]), sys.argv[2]
    os.set_inheritable(lifeline, False)
    adopt_orphans()
    try:
        code = _run(sys.argv[3:], lifeline)
    finally:
        kill_descendants()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)
    _exit_as(code)


if __name__ == "__main__":
    main()
