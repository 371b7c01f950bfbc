"""Notices when dart's own process stalls or runs out of something, which spoils its episodes."""

import re
import shutil
import sys
import tempfile
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.environment import EXHAUSTION_ERRNOS, is_short_of_files
from dart._support.runtime import runtime
from dart.actors import ErrorDict, Fault, describe
from dart.records import Episode, Outcome

STALL_SECONDS = 3.0
"""The shortest stall that counts. A busy machine delays the event loop by far less."""

_MAX_REPLAYS = 2
_ROUTINE_LASTS = 3600
_REMEMBERED = 1000
_MIN_TEMPORARY_BYTES = 2**20
_BOUNDARY = "machine"
_FORK_ONCE = "import os; os.fork() and os.wait()"


class Stalled(Fault):
    """dart did not run for a while, and the episode's clocks and timeouts went on."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"dart stood still for {seconds:.1f} s during the episode. It was suspended, the "
            "machine was asleep or overloaded, or some code blocked the event loop.",
            boundary=_BOUNDARY,
        )


class Exhausted(Fault):
    """The process ran out of open files, processes or memory."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}. Lower env.max_concurrent, or raise the limit (ulimit -a shows them).",
            boundary=_BOUNDARY,
        )


class DiskFull(Fault):
    """There is no room for temporary files, which an agent or a reward may take for a failure."""

    def __init__(self, folder: str) -> None:
        super().__init__(
            f"{folder} has no room for temporary files. Free some, or set TMPDIR to another disk.",
            boundary=_BOUNDARY,
        )


@dataclass(frozen=True)
class _Span:
    start: float
    end: float

    def overlaps(self, other: "_Span") -> bool:
        return self.start < other.end and other.start < self.end


class MachineWatch:
    """Records stalls and shortages of files, and makes faults of the attempts that met one.

    It uses the wall clock, since the monotonic one stops while the machine sleeps.
    """

    def __init__(self, log: FilteringBoundLogger) -> None:
        self._log = log
        self._last_beat: float | None = None
        self._stalls = deque[_Span](maxlen=_REMEMBERED)
        self._shortages = deque[_Span](maxlen=_REMEMBERED)
        self._routine_seconds = 0.0
        """Stalls up to this length keep coming, so a replay would only meet another."""
        self._replays = Counter[tuple[str, int]]()
        self._limits_in_doubt = False

    def beat(self) -> None:
        """Note that the process is running. Call it well within every `STALL_SECONDS`."""
        now = runtime().now()
        since_last = _Span(self._last_beat or now, now)
        self._last_beat = now
        if now - since_last.start >= STALL_SECONDS:
            if self._stalls and now - self._stalls[-1].end > _ROUTINE_LASTS:
                self._routine_seconds = 0
            self._stalls.append(since_last)
        if runtime().real and is_short_of_files():
            self._shortages.append(since_last)

    def review(self, episode: Episode) -> None:
        """Make an ended attempt a fault of the machine if it met trouble, whatever its reward."""
        if self._last_beat is not None:
            self.beat()  # after a stall, the attempt may well end before the next beat
        if episode.outcome == "scored":  # its opening and closing cannot change the reward
            exposed = _Span(episode.marks["opened"], episode.marks["scored"])
        else:
            exposed = _Span(episode.started_at, runtime().now())
        trouble = (
            self._exhaustion(episode, exposed) or _full_disk() or self._stall(episode, exposed)
        )
        if trouble:
            episode.fault = {**describe(trouble), "cause": episode.fault}
            void_score(episode, "fault")
        if episode.fault and episode.fault["type"] == Exhausted.__name__:
            self._limits_in_doubt = True

    async def check(self) -> None:
        """Raise while a limit that an attempt ran into is still exhausted."""
        if full := _full_disk():
            raise full
        if self._limits_in_doubt and runtime().real:
            if is_short_of_files():
                raise _out_of_files()
            await anyio.run_process([sys.executable, "-I", "-S", "-c", _FORK_ONCE])
        self._limits_in_doubt = False

    def _exhaustion(self, episode: Episode, exposed: _Span) -> Exhausted | None:
        if episode.fault and (message := _exhaustion_in(episode.fault)):
            return Exhausted(f"a limit of the machine was reached: {message}")
        if any(shortage.overlaps(exposed) for shortage in self._shortages):
            return _out_of_files()
        return None

    def _stall(self, episode: Episode, exposed: _Span) -> Stalled | None:
        member = (episode.group_id, episode.member)
        replays = self._replays.pop(member, 0)
        lengths = (stall.end - stall.start for stall in self._stalls if stall.overlaps(exposed))
        seconds = max(lengths, default=0)
        if seconds <= self._routine_seconds:
            return None
        if replays < _MAX_REPLAYS:
            self._replays[member] = replays + 1
            return Stalled(seconds)
        self._routine_seconds = 2 * seconds
        message = (
            f"dart keeps standing still, last for {seconds:.1f} s. Episodes are no longer replayed "
            f"for stalls of up to {self._routine_seconds:.0f} s, so a timeout in your own code "
            "may change a reward. Find what blocks or suspends the run."
        )
        self._log.warning("routine_stalls", message=message)
        return None


def void_score(episode: Episode, outcome: Outcome) -> None:
    """Give an episode an outcome that has no reward, and remove any that it had."""
    episode.outcome = outcome
    episode.ending = None
    episode.reward = None
    episode.scores = {}
    episode.step_rewards = []


def is_machines_fault(fault: ErrorDict) -> bool:
    """Tell whether a fault came from dart's machine, and so says nothing about its task."""
    return fault["boundary"] == _BOUNDARY


def _full_disk() -> DiskFull | None:
    if runtime().real:
        with suppress(OSError):
            folder = tempfile.gettempdir()
            usage = shutil.disk_usage(folder)
            if usage.total and usage.free < _MIN_TEMPORARY_BYTES:  # some file systems give no size
                return DiskFull(folder)
    return None


def _out_of_files() -> Exhausted:
    return Exhausted("dart's process ran out of open files")


def _exhaustion_in(error: ErrorDict) -> str:
    """The message of the system's refusal, if there is one in the error or among its causes."""
    if error["module"] == "builtins":
        number = re.match(r"\[Errno (\d+)\]", error["message"])
        if number and int(number[1]) in EXHAUSTION_ERRNOS:
            return error["message"]
        if error["message"] == "can't start new thread":
            return error["message"]
    related = filter(None, [error["cause"], *error["children"]])
    return next(filter(None, map(_exhaustion_in, related)), "")
