"""The figures that a sink has yet to get. They come from the store, so an outage loses none."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from dart._support.files import replace_when_whole
from dart._support.runtime import runtime
from dart.metrics._requests import Point
from dart.records import Counts
from dart.store import Reader, Store


class _Sent(Struct):
    version: int = 0
    attempts: int = 0
    evaluations: set[tuple[int, int, float]] = set()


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

    async def take(self, counts: Counts, recent: Sequence[bool], *, last: bool) -> list[Point]:
        """The new points. A later start gets them again, unless `confirm` is called."""
        points = await self._updates()
        points += await self._evaluations(last=last)
        points += self._rollouts(counts, recent)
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
            points.append(Point("version", version.number, version.ended_at, values))
            self._sent.version = version.number
        return points

    async def _evaluations(self, *, last: bool) -> list[Point]:
        is_evaluating = await self._store.is_evaluating()
        seen = (self._sent.version, is_evaluating)
        if seen == self._seen and not last:
            return []
        self._seen = seen
        points = []
        for one in await self._reader.evaluations():
            key = (one.version, one.n, one.success_rate)
            is_over = one.n == one.planned or not is_evaluating
            if is_over and key not in self._sent.evaluations:
                values = {"success_rate": one.success_rate, "low": one.low, "high": one.high}
                values["n"] = one.n
                points.append(Point("version", one.version, runtime().now(), _as("eval", values)))
                self._sent.evaluations.add(key)
        return points

    def _rollouts(self, counts: Counts, recent: Sequence[bool]) -> list[Point]:
        attempts = counts.scored + counts.fault
        if attempts <= self._sent.attempts:
            return []
        self._sent.attempts = attempts
        values: dict[str, float] = {"scored": counts.scored, "faults": counts.fault}
        if recent:
            values["success_rate"] = recent.count(True) / len(recent)
        return [Point("episode", attempts, runtime().now(), _as("rollout", values))]


def _as(section: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in values.items()}
