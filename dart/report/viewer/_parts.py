"""The supervisor tree of a run's latest start, as its log tells."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from dart.actors import ErrorDict, headline

_STATES = {"started": "running", "finished": "finished", "failed": "failed"}


class Part(Struct):
    """One child of a supervisor."""

    path: str
    state: str = "waiting"
    restarts: int = 0
    error: str = ""


class Parts:
    """Follows the events of the tree's parts."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._parts = {path: Part(path) for path in paths}

    def take(self, event: str, child: str, error: ErrorDict | None) -> None:
        """Note that a child has started, finished, failed or is restarting."""
        if "policy" not in self._parts:
            return
        # Each model server has a supervisor of its own, which the policy starts.
        path = child if child in self._parts else f"policy/{child}"
        part = self._parts.setdefault(path, Part(path))
        part.state = _STATES.get(event, "restarting")
        if event == "restarting":
            part.restarts += 1
        if error:
            part.error = headline(error)

    def listed(self, *, live: bool) -> list[Part]:
        """Each part, before its children."""
        order = list(self._parts)
        tree = [msgspec.structs.replace(part) for part in self._parts.values()]
        tree.sort(key=lambda part: order.index(part.path.partition("/")[0]))
        starting = {""}
        for part in tree:
            parent = part.path.rpartition("/")[0]
            if not live and part.state not in ("finished", "failed"):
                part.state = "not started" if part.state == "waiting" else "stopped"
            elif part.state == "waiting" and parent in starting:  # siblings start one by one
                part.state = "starting"
                starting = starting - {parent} | {part.path}
        return tree
