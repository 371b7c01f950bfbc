"""Follows a run's log, for what the store does not keep."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import msgspec
from msgspec import Struct

from dart.actors import ErrorDict
from dart.report._outages import Outage, Outages
from dart.report.viewer._causes import Failures, cause_of, count_failure
from dart.report.viewer._parts import Part, Parts

_WANTED = re.compile(
    rb'"event":"(?:tree|published|started|finished|failed|restarting|ended|updating|unusable'
    rb'|outage|still_down|recovered|retry|judge_retry|group_retry|busy|quota|vms_allowed)"'
)
_RETRIED_BY = {"retry": "", "judge_retry": "judge", "group_retry": "reward"}


class WeightLoad(Struct, frozen=True):
    """One model server loading one version."""

    server: str
    version: int
    started_at: float
    ended_at: float


@dataclass
class Start:
    """What the log says of one start of the run."""

    time: float
    busy_seconds: float = 0
    """For how long dart's own event loop was computing or blocked, where that was most of it."""
    updating_since: float = 0
    """When the latest update began, unless it came to nothing."""
    met_quota: bool = False
    vms_allowed: tuple[tuple[float, int], ...] = ()
    """Each change of the number of VMs that the quota allows, with its time."""
    retries: Mapping[str, int] = field(default_factory=dict)
    """The failures that were tried again, by the part that failed."""


@dataclass(frozen=True)
class Logged:
    """What the log has said so far."""

    parts: Sequence[Part] = ()
    loads: Sequence[WeightLoad] = ()
    starts: Sequence[Start] = ()
    outages: Sequence[Outage] = ()
    retried: Mapping[str, Failures] = field(default_factory=dict)
    """The failures that were tried again, by their cause."""


class _Line(Struct):
    event: str
    timestamp: datetime | None = None
    parts: list[str] = []
    child: str = ""
    error: ErrorDict | None = None
    boundary: str | None = None
    version: int = 0
    loads: dict[str, tuple[float, float]] = {}
    started_at: float = 0
    seconds: float = 0
    vms: int = 0


class Events:
    """Reads only the lines that are new."""

    def __init__(self) -> None:
        self.outages = Outages()
        self._loads: list[WeightLoad] = []
        self._starts: list[Start] = []
        self._retried: dict[str, Failures] = {}
        self._parts = Parts()
        self._offset = 0
        self._last_time = 0.0
        """An outage during which the run was killed lasted at least until then."""

    @property
    def start_count(self) -> int:
        return len(self._starts)

    def follow(self, log: Path) -> None:
        """Take the whole lines that were written since the last call."""
        with suppress(OSError), log.open("rb") as file:
            file.seek(self._offset)
            while (line := file.readline()).endswith(b"\n"):
                self._offset += len(line)
                if _WANTED.search(line):
                    with suppress(msgspec.DecodeError):  # a full disk can tear a line
                        self._take(msgspec.json.decode(line, type=_Line))

    def logged(self, *, live: bool) -> Logged:
        """A copy, which later lines leave as it is."""
        outages = [copy(outage) for outage in self.outages.all]
        for outage in outages:
            if not live and outage.ended_at is None:
                outage.ended_at = self._last_time
        return Logged(
            parts=self._parts.listed(live=live),
            loads=[*self._loads],
            starts=[copy(start) for start in self._starts],
            outages=outages,
            retried={key: copy(failures) for key, failures in self._retried.items()},
        )

    def _take(self, line: _Line) -> None:
        time = line.timestamp.timestamp() if line.timestamp else 0
        start = self._starts[-1] if self._starts else Start(0)
        match line.event:
            case "tree":
                self._parts = Parts(line.parts)
                self._starts.append(Start(time))
                self.outages.recover(self._last_time, None)
            case "published":
                for server, span in line.loads.items():
                    self._loads.append(WeightLoad(server, line.version, *span))
            case "started" | "finished" | "failed" | "restarting":
                self._parts.take(line.event, line.child, line.error)
                if line.child.endswith("learner"):
                    start.updating_since = 0
                if (line.event, line.child) == ("started", "scheduler"):
                    start.busy_seconds = 0  # starting up held back no episode
            case "updating" | "unusable":
                start.updating_since = line.started_at
            case "outage" if line.error:
                self.outages.begin(time, line.error)
            case "recovered" | "ended":
                self.outages.recover(time, line.boundary)
            case "retry" | "judge_retry" | "group_retry" if line.error:
                line.error["boundary"] = line.error["boundary"] or _RETRIED_BY[line.event]
                self._count_retry(start, time, line.error)
            case "busy":
                start.busy_seconds += line.seconds
            case "quota":
                start.met_quota = True
            case "vms_allowed":
                start.vms_allowed += ((time, line.vms),)
        self._last_time = time

    def _count_retry(self, start: Start, time: float, error: ErrorDict) -> None:
        count_failure(self._retried, cause_of(error), time, error)
        part = error["boundary"]
        start.retries = {**start.retries, part: start.retries.get(part, 0) + 1}
