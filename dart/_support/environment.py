"""What a run needs of its process: no proxy for loopback, enough open files, and its cores."""

import errno
import os
import resource
from urllib.request import getproxies_environment

EXHAUSTION_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM)
"""How the system refuses another file, process or page of memory."""

_SPARE_FILES = 256
_FILES_PER_EPISODE = 8
_LAST_FILES = 8


def no_proxy_variables() -> dict[str, str]:
    """The variables that keep an HTTP client from sending loopback requests to a proxy."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    if hosts != "*" and "127.0.0.1" not in hosts.split(","):
        hosts = f"{hosts},127.0.0.1".lstrip(",")
    return {"no_proxy": hosts, "NO_PROXY": hosts}


def bypass_proxy_for_loopback() -> None:
    """Do so for clients that a user's code makes in this process, if there is a proxy."""
    if getproxies_environment().keys() & {"http", "all"}:
        os.environ.update(no_proxy_variables())


def usable_cores() -> int:
    """Count the CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def host_memory() -> int:
    """Count the bytes of this machine's memory."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def is_short_of_files() -> bool:
    """Tell whether this process has all but used up its open files."""
    try:
        lowest_free = os.open(os.devnull, os.O_RDONLY)
    except OSError:
        return True
    os.close(lowest_free)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and lowest_free >= limit - _LAST_FILES


def raise_file_limit(episodes: int) -> None:
    """Raise the soft limit on open files for this many episodes, as far as the hard one allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _SPARE_FILES + _FILES_PER_EPISODE * episodes
    if hard != resource.RLIM_INFINITY:
        wanted = min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
