"""Tells from Linux's /proc whether a worker is computing, on any thread or in any descendant."""

import os
from collections import defaultdict
from contextlib import suppress

_PROC = "/proc"


class ProcessTree:
    """The machine's processes. Each one's parent is read once, so that a refresh is cheap."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}
        self._children: dict[str, list[str]] = {}

    def refresh(self) -> None:
        """Take in the processes that have started or ended."""
        pids = set(filter(str.isdigit, _entries(_PROC)))
        if pids == self._parents.keys():
            return
        self._parents = {pid: self._parents.get(pid) or _state_and_parent(pid)[1] for pid in pids}
        self._children = defaultdict(list)
        for pid, parent in self._parents.items():
            self._children[parent].append(pid)

    def is_computing(self, pid: int) -> bool:
        """Tell whether any thread in this process's family runs or waits for a core or a disk."""
        family = [str(pid)]
        for member in family:
            for thread in _entries(f"{_PROC}/{member}/task"):
                if _state_and_parent(f"{member}/task/{thread}")[0] in ("R", "D"):
                    return True
            family += [child for child in self._children.get(member, ()) if child not in family]
        return False


def _entries(folder: str) -> list[str]:
    with suppress(OSError):  # the process has ended, or this is not Linux
        return os.listdir(folder)  # noqa: PTH208 - paths would cost more than the reading
    return []


def _state_and_parent(entry: str) -> tuple[str, str]:
    with suppress(OSError, ValueError), open(f"{_PROC}/{entry}/stat", "rb", 0) as file:  # noqa: PTH123
        state, parent = file.read().rpartition(b")")[2].split()[:2]
        return state.decode(), parent.decode()
    return "", ""
