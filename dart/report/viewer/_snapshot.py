"""The figures of a whole run, kept ready so that no view waits for them."""

import time
from dataclasses import dataclass

import anyio
import anyio.to_thread

from dart.actors import Signal, describe
from dart.report.viewer._faults import faults_page
from dart.report.viewer._overview import overview_page
from dart.report.viewer._source import Contents, Page, Source
from dart.report.viewer._stretches import stops_of
from dart.report.viewer._tasks import TaskTable
from dart.report.viewer._time_spent import sample, time_spent

_QUICK_SECONDS = 0.3
_REST = 3
"""It rests for this many times as long as it worked, to leave the machine to the run."""
_MAX_REST_SECONDS = 20
_SLOW_SECONDS = 15


@dataclass(frozen=True)
class Snapshot:
    contents: Contents
    overview: Page
    tasks: TaskTable
    faults: Page


async def make_snapshot(source: Source) -> Snapshot:
    contents = await source.read()
    sampled = sample(contents)
    times = await source.times([one.id for one in sampled])

    def add_up() -> Snapshot:
        stops = stops_of(contents)
        overview = overview_page(contents, stops, time_spent(contents, stops, sampled, times))
        return Snapshot(contents, overview, TaskTable(contents), faults_page(contents))

    return await anyio.to_thread.run_sync(add_up)


class SnapshotCache:
    """It reads the run again only while somebody is looking."""

    def __init__(self, source: Source, first: Snapshot) -> None:
        self._failure = ""
        """Why the snapshot could not be renewed."""
        self._source = source
        self._snapshot = first
        self._renewing_since: float | None = None
        self._wanted = Signal()
        self._renewed = Signal()
        self._worth_waiting = len(first.contents.attempts) < 5000

    async def current(self) -> Snapshot:
        """In a small run it is new. In a large one, the next is."""
        if self._source.may_have_changed():
            renewed = self._renewed.subscribe()
            self._wanted.notify()
            with anyio.move_on_after(_QUICK_SECONDS * self._worth_waiting):
                await renewed.wait()
        return self._snapshot

    def problem(self) -> str:
        """Why the snapshot is old, if it is."""
        why = self._failure
        since = self._renewing_since
        if not why and since is not None and anyio.current_time() - since > _SLOW_SECONDS:
            why = "The store is slow to answer."
        return why and f"These figures are not current. {why}"

    async def keep_fresh(self) -> None:
        """Renew the snapshot whenever it was asked for and may be old."""
        while True:
            await self._wanted.subscribe().wait()
            began = anyio.current_time()
            cpu_before = time.process_time()
            await self._renew()
            took = anyio.current_time() - began
            worked = min(took, time.process_time() - cpu_before)  # waiting for a store is no work
            self._worth_waiting = False
            self._renewed.notify()
            await anyio.sleep(min(_REST * worked, _MAX_REST_SECONDS))
            self._worth_waiting = took < _QUICK_SECONDS

    async def _renew(self) -> None:
        self._renewing_since = anyio.current_time()
        try:
            self._snapshot = await make_snapshot(self._source)
            self._failure = ""
        except Exception as error:  # noqa: BLE001 - shown above the figures that it has
            self._failure = describe(error)["message"]
        self._renewing_since = None
