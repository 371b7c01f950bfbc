"""The other processes of the sandbox: starting them, their memory, and whether they are busy."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

_MEMORY = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s*(\d+)", re.MULTILINE)
_BUSY_STATES = (b"R", b"D")
_SAMPLE_SECONDS = 0.025
_NEGLIGIBLE_SECONDS = 0.001
"""Of computing in one sample. An idle application's timers take less."""
_QUIET_SECONDS = 0.35
"""Applications put off work with timers. GTK, for one, shows a button as pressed for 0.25 s."""
_MOST_QUIET_SECONDS = 0.8
"""After much work, such as a start, LibreOffice pauses for about half a second before it draws."""


def launch(command: str | Sequence[str], *, shell: bool = False) -> "subprocess.Popen[bytes]":
    """The guest's own output is a file of the run's, so nothing may inherit it."""
    nowhere = subprocess.DEVNULL
    return subprocess.Popen(
        command, shell=shell, stdin=nowhere, stdout=nowhere, stderr=nowhere, start_new_session=True
    )


def reap_orphans() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def is_running(process: "subprocess.Popen[bytes]") -> bool:
    return _status(f"/proc/{process.pid}/stat")[:1] not in ([], [b"Z"])


def memory_by_process() -> dict[int, int]:
    sizes = {pid: _MEMORY.findall(_read(f"/proc/{pid}/status")) for pid in _others()}
    return {int(pid): 1024 * sum(map(int, found)) for pid, found in sizes.items()}


def settle(cap: float, longest: float, *, is_start: bool = False) -> None:
    """Wait until no process has wanted a processor for a moment.

    A process that a busy host keeps waiting is not done, so only the time that the sandbox has
    computed or idled counts against `cap`. `longest` bounds the time on the clock.
    """
    began = last_busy = time.monotonic()
    clocks = _processor_clocks()
    computed = idled = 0.0
    while computed + idled < cap:
        time.sleep(_SAMPLE_SECONDS)
        now = time.monotonic()
        before = clocks
        clocks = _processor_clocks()
        work = sum(max(seconds - before.get(pid, 0), 0) for pid, seconds in clocks.items())
        computed += work
        if work > _NEGLIGIBLE_SECONDS or _is_busy():
            last_busy = now
        else:
            idled += _SAMPLE_SECONDS
        quiet = (
            _MOST_QUIET_SECONDS if is_start else min(_QUIET_SECONDS + computed, _MOST_QUIET_SECONDS)
        )
        if now - last_busy >= quiet or now - began >= longest:
            return


def _processor_clocks() -> dict[str, float]:
    """Return the seconds that each process has computed for."""
    clocks = {}
    for pid in _others():
        with suppress(OSError):
            clocks[pid] = time.clock_gettime((~int(pid) << 3) | 2)  # as clock_getcpuclockid has it
    return clocks


def _is_busy() -> bool:
    for pid in _others():
        with suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):  # noqa: PTH208 - this is a hot loop
                if b"".join(_status(f"/proc/{pid}/task/{thread}/stat")[:1]) in _BUSY_STATES:
                    return True
    return False


def _others() -> list[str]:
    return [name for name in os.listdir("/proc") if name.isdigit() and name != "1"]  # noqa: PTH208


def _status(path: str) -> list[bytes]:
    """The fields after the process's name, which may hold anything."""
    return _read(path).rpartition(b") ")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            return file.read(4096)
    except OSError:
        return b""
