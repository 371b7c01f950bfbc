"""Follows a run's log, for the supervisor tree and the loading of weights."""

import re
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from dart.actors import ErrorDict, headline

_WANTED = re.compile(rb'"event":"(?:tree|published|started|finished|failed|restarting)"')
_STATES = {"started": "running", "finished": "finished", "failed": "failed"}


class Part(Struct):
    path: str
    state: str = "waiting"
    restarts: int = 0
    error: str = ""


class WeightLoad(Struct, frozen=True):
    server: str
    version: int
    started_at: float
    ended_at: float


class _Line(Struct):
    event: str
    timestamp: datetime | None = None
    parts: list[str] = []
    child: str = ""
    error: ErrorDict | None = None
    version: int = 0
    loads: dict[str, tuple[float, float]] = {}


class Events:
    def __init__(self) -> None:
        self.loads: list[WeightLoad] = []
        self.starts: list[float] = []
        self._parts: dict[str, Part] = {}
        self._offset = 0

    def follow(self, log: Path) -> None:
        with suppress(OSError), log.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                if _WANTED.search(line):
                    with suppress(msgspec.DecodeError):  # a full disk can tear a line
                        self._take(msgspec.json.decode(line, type=_Line))

    def parts(self, *, live: bool) -> list[Part]:
        """Those of the latest start, each before its children."""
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

    def _take(self, line: _Line) -> None:
        if line.event == "tree":
            self._parts = {path: Part(path) for path in line.parts}
            self.starts += [line.timestamp.timestamp()] if line.timestamp else []
        elif line.event == "published":
            self.loads += [WeightLoad(name, line.version, *at) for name, at in line.loads.items()]
        elif "policy" in self._parts:
            # Each model server has a supervisor of its own, which the policy starts.
            path = line.child if line.child in self._parts else f"policy/{line.child}"
            part = self._parts.setdefault(path, Part(path))
            part.state = _STATES.get(line.event, "restarting")
            part.restarts += line.event == "restarting"
            part.error = headline(line.error) if line.error else part.error
