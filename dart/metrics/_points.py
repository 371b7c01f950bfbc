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
    def __init__(self, store: Store, reader: Reader, record: Path) -> None:
        self._store, self._reader, self._record = store, reader, record
        self._sent, self._seen = _Sent(), (-1, False)
        with suppress(OSError, ValueError):
            self._sent = msgspec.json.decode(record.read_bytes(), type=_Sent)

    async def take(self, counts: Counts, recent: Sequence[bool], *, last: bool) -> list[Point]:
        """A later start gets them again, unless `confirm` is called."""
        sent, now, points = self._sent, runtime().now(), []
        for version in await self._reader.versions(after=sent.version):
            values = version.metrics | {
                "staleness": version.staleness,
                "episodes": version.episodes,
            }
            points.append(Point("version", version.number, version.ended_at, _as("train", values)))
            sent.version = version.number
        seen = sent.version, await self._store.is_evaluating()
        for one in await self._reader.evaluations() if last or seen != self._seen else ():
            key = one.version, one.n, one.success_rate
            if key not in sent.evaluations and (one.n == one.planned or not seen[1]):
                values = {"success_rate": one.success_rate, "low": one.low, "high": one.high}
                points.append(
                    Point("version", one.version, now, _as("eval", values | {"n": one.n}))
                )
                sent.evaluations.add(key)
        if (attempts := counts.scored + counts.fault) > sent.attempts:
            values = {"scored": counts.scored, "faults": counts.fault}
            values |= {"success_rate": sum(recent) / len(recent)} if recent else {}
            points.append(Point("episode", attempts, now, _as("rollout", values)))
        self._seen, sent.attempts = seen, max(attempts, sent.attempts)
        return points

    def confirm(self) -> None:
        with replace_when_whole(self._record) as file:
            file.write(msgspec.json.encode(self._sent))


def _as(section: str, values: dict[str, float]) -> dict[str, float]:
    return {f"{section}/{name}": value for name, value in values.items()}
