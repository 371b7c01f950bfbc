"""The figures that a sink has yet to get. They come from the store, so an outage loses none."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from dart._support.files import replace_when_whole
from dart._support.means import Mean, RecentRewards
from dart._support.runtime import runtime
from dart.metrics._requests import Point
from dart.records import Counts
from dart.store import Reader, Store, is_warmup

_MAX_COMPONENTS = 100


class Rollouts(Struct, frozen=True):
    """How a live run's episodes have gone."""

    counts: Counts
    recent_successes: Sequence[bool]
    given_up: int
    tasks_set_aside: int
    recent_rewards: RecentRewards | None = None


class _Sent(Struct):
    version: int = 0
    attempts: int = 0
    evaluations: set[tuple[int, int, float]] = set()
    """Those of the fingerprint `exam`."""
    exam: str | None = None
    exams: list[str] = []
    """Every fingerprint so far. Each has curves of its own."""
    given_up: int = 0


class Unsent:
    """What one sink lacks. The file `record` says how far it has got."""

    def __init__(self, store: Store, reader: Reader, record: Path) -> None:
        self._store = store
        self._reader = reader
        self._record = record
        self._sent = _Sent()
        self._seen = (-1, False)
        """The newest version, and whether an evaluation was under way, at the last look."""
        with suppress(OSError, ValueError):
            self._sent = msgspec.json.decode(record.read_bytes(), type=_Sent)

    async def take(self, rollouts: Rollouts, *, last: bool) -> list[Point]:
        """The new points. A later start gets them again, unless `confirm` is called."""
        points = await self._updates()
        points += await self._evaluations(last=last)
        points += self._rollouts(rollouts)
        return points

    def confirm(self) -> None:
        """Record that the sink has all that was taken."""
        with replace_when_whole(self._record) as file:
            file.write(msgspec.json.encode(self._sent))

    async def _updates(self) -> list[Point]:
        points = []
        for version in await self._reader.versions(after=self._sent.version):
            facts = {"staleness": version.staleness, "episodes": version.episodes}
            values = _as("train", version.metrics | facts)
            if is_warmup(version):  # its loss is another one than that of RL
                values = _as("warmup", version.metrics)
            points.append(Point("version", version.number, version.ended_at, values))
            self._sent.version = version.number
        return points

    async def _evaluations(self, *, last: bool) -> list[Point]:
        is_evaluating = await self._store.is_evaluating()
        seen = (self._sent.version, is_evaluating)
        if seen == self._seen and not last:
            return []
        self._seen = seen
        exam = await self._reader.latest_exam()
        if exam is None:
            return []
        suffix = self._turn_to(exam)
        points = []
        for one in await self._reader.evaluations(exam):
            key = (one.version, one.n, one.success_rate)
            is_over = one.n == one.planned or not is_evaluating
            if is_over and key not in self._sent.evaluations:
                values = {"success_rate": one.success_rate, "low": one.low, "high": one.high}
                values |= {"n": one.n, "given_up": one.planned - one.n}
                values = {name + suffix: value for name, value in values.items()}
                if one.mean_reward is not None:
                    mean = Mean(one.mean_reward, one.reward_low, one.reward_high)
                    values |= _rewards(mean, one.scores, suffix)
                points.append(Point("version", one.version, runtime().now(), _as("eval", values)))
                self._sent.evaluations.add(key)
        return points

    def _turn_to(self, exam: str) -> str:
        """Note that evaluations now have this fingerprint, and give the suffix of its curves."""
        if self._sent.exam not in (None, exam):
            self._sent.evaluations.clear()
        self._sent.exam = exam
        if exam not in self._sent.exams:
            self._sent.exams.append(exam)
        return _suffix(self._sent.exams.index(exam) + 1)

    def _rollouts(self, rollouts: Rollouts) -> list[Point]:
        counts = rollouts.counts
        attempts = counts.scored + counts.fault
        if attempts <= self._sent.attempts and rollouts.given_up <= self._sent.given_up:
            return []
        self._sent.attempts = attempts
        self._sent.given_up = rollouts.given_up
        values: dict[str, float] = {"scored": counts.scored, "faults": counts.fault}
        values |= {"given_up": rollouts.given_up, "tasks_set_aside": rollouts.tasks_set_aside}
        suffix = _suffix(len(self._store.periods))
        if recent := rollouts.recent_successes:
            values[f"success_rate{suffix}"] = recent.count(True) / len(recent)
        if rewards := rollouts.recent_rewards:
            values |= _rewards(rewards.mean, rewards.scores, suffix)
        return [Point("episode", attempts, runtime().now(), _as("rollout", values))]


def _rewards(mean: Mean, scores: Mapping[str, float], suffix: str) -> dict[str, float]:
    named = zip(("mean_reward", "reward_low", "reward_high"), mean, strict=True)
    values = {name + suffix: value for name, value in named if value is not None}
    return values | _as(f"scores{suffix}", dict([*scores.items()][:_MAX_COMPONENTS]))


def _suffix(number: int) -> str:
    """Sets a second or later curve apart from the first, which had other settings or tasks."""
    return f"_{number}" if number > 1 else ""


def _as(section: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in values.items()}
