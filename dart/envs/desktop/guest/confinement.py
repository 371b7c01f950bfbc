"""The limits that the guest puts on itself, and so on all that it starts."""

import ctypes
import errno
import os
import resource
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .processes import memory_by_process

_PR_SET_DUMPABLE = 4
_ALLOW = 0x7FFF0000
_FAIL_WITH = 0x00050000
_REFUSED_CALLS = (
    *["memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"],  # uncounted memory
    *["keyctl", "add_key", "request_key"],  # the user's keyrings
    *["sched_setaffinity", "io_uring_setup", "bpf", "perf_event_open", "userfaultfd", "ptrace"],
)
_OPEN_FILES = 512
_WRITABLE = ("/home/user", "/tmp", "/dev/shm")
_BYTES_PER_FILE = 1024
"""What the kernel keeps for each, beside its contents."""
_WATCH_SECONDS = 0.1


def confine(limits: dict[str, Any]) -> None:
    _be_the_first_to_go()
    # Other processes can then neither trace this one nor reach its socket and its log.
    ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # process 1 gets only signals that it handles
    os.sched_setaffinity(0, limits["cores"])
    memory = limits["memory_mib"] * 2**20
    threading.Thread(target=_watch_memory, args=(memory,), daemon=True).start()
    for kind, most in (
        (resource.RLIMIT_DATA, memory),
        (resource.RLIMIT_NPROC, limits["processes"]),
        (resource.RLIMIT_NOFILE, _OPEN_FILES),
        (resource.RLIMIT_CORE, 0),
    ):
        inherited = resource.getrlimit(kind)[1]
        limit = most if inherited == resource.RLIM_INFINITY else min(most, inherited)
        resource.setrlimit(kind, (limit, limit))
    _refuse_calls()


def _be_the_first_to_go() -> None:
    """If the host runs out of memory, its kernel then ends a desktop and spares the run."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def _refuse_calls() -> None:
    seccomp = ctypes.CDLL("libseccomp.so.2")
    seccomp.seccomp_init.restype = ctypes.c_void_p
    rules = ctypes.c_void_p(seccomp.seccomp_init(_ALLOW))
    for name in _REFUSED_CALLS:
        number = seccomp.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:
            seccomp.seccomp_rule_add(rules, _FAIL_WITH | errno.ENOSYS, number, 0)
    if seccomp.seccomp_load(rules):
        raise OSError("the kernel refused the sandbox's seccomp filter")


def _watch_memory(most: int) -> None:
    """Kill the largest processes while all together are over the limit, as a kernel would."""
    while True:
        time.sleep(_WATCH_SECONDS)
        sizes = memory_by_process()
        files = sum(one.f_files - one.f_ffree for one in map(os.statvfs, _WRITABLE))
        excess = sum(sizes.values()) + files * _BYTES_PER_FILE - most
        for process in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess <= 0:
                break
            excess -= sizes[process]
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
