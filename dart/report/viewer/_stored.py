"""A run of dart's, live or over. Only what is new is read again."""

import re
import time
from bisect import bisect
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

import anyio.to_thread
import msgspec

from dart.actors import ErrorDict
from dart.config import stored_needs
from dart.records import Episode, Task, Version
from dart.report._outages import Outage
from dart.report.viewer._causes import cause_of
from dart.report.viewer._events import Events
from dart.report.viewer._instructions import instruction_in
from dart.report.viewer._source import Contents, Page, within
from dart.store import Attempt, GroupRecord, Reader, RunFolder, Times, open_for_reading

_EXAMPLE = "e.g. "
_OVERLAP_SECONDS = 10  # an episode's row is written a little after its start


class StoredRun:
    """The store is opened anew each time, since a run may not have reached it yet."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._log = folder.logs / "dart.jsonl"
        self._forget("")

    def _forget(self, run_id: str) -> None:
        self._id = run_id
        self._since = 0.0
        self._events = Events()
        self._attempts: dict[str, Attempt] = {}
        self._causes: dict[str, ErrorDict] = {}
        self._versions: list[Version] = []
        self._played_as: dict[str, str] = {}
        """Each task's first instruction, marked as an example once another differs."""
        self._listed_as: dict[str, str] = {}
        """What each task's row asks for."""
        self._listed_by_start: int | None = None
        self._read_at: tuple[int, ...] | None = None

    def may_have_changed(self) -> bool:
        return self._read_at is None or self._read_at != self._stamp()

    async def read(self) -> Contents:
        stamp = self._stamp()
        manifest = self._folder.read_manifest()
        if manifest and manifest.id != self._id:  # the folder was deleted and used again
            self._forget(manifest.id)
        await self._follow_log()  # first, since it tells of an outage of the store
        async with open_for_reading(self._folder.path) as reader:
            summary, exam, trials = await reader.summary_with_trials()
            settings = await reader.settings()
            is_rescored = settings.get("train") and settings.get("reward", {}).get("group")
            unsettled = await reader.listing.unsettled_since() if is_rescored else None
            await self._read_attempts(reader, self._since)
            if len(self._attempts) < sum(msgspec.structs.astuple(summary.episodes)):
                await self._read_attempts(reader, 0)  # the clock was set back, or a write was late
            newest = self._versions[-1].number if self._versions else 0
            self._versions = versions = [*self._versions, *await reader.versions(after=newest)]
            unpruned = await reader.listing.unpruned()
            incidents = await reader.incidents()
            await self._read_rows(reader, settings)
        await self._follow_log()
        attempts = sorted(self._attempts.values(), key=attrgetter("started_at"))
        running = [one for one in attempts if one.outcome == "running"]
        live = summary.state == "running"
        for one in [] if live else running:
            one.outcome = "cancelled"
        for one in attempts:
            if one.version is None and one.reward is not None:  # scored without a step
                one.version = bisect(versions, one.started_at, key=attrgetter("ended_at"))
        self._since = (running or attempts[-1:])[0].started_at - _OVERLAP_SECONDS if attempts else 0
        if unsettled is not None:
            self._since = min(self._since, unsettled)
        ends = [
            *(one.ended_at or one.started_at for one in attempts),
            *(v.ended_at for v in versions),
        ]
        self._read_at = stamp
        return Contents(
            summary,
            attempts,
            dict(self._causes),
            time.time() if live else max(ends, default=0),
            settings=settings,
            versions=versions,
            incidents=incidents,
            log=self._events.logged(live=live),
            instructions=self._listed_as | self._played_as,
            exam=exam,
            trials=trials if exam else {},
            unpruned=unpruned,
        )

    def current_outage(self) -> Outage | None:
        outage = self._events.outages.current()
        return outage if outage and self._folder.is_live() else None

    async def episode(self, id: str) -> Episode | None:
        async with open_for_reading(self._folder.path) as reader:
            if not await reader.listing.has(id):
                return None
            episode = await reader.episode(id)
        if episode.outcome == "running" and not self._folder.is_live():
            episode.outcome = "cancelled"
        return episode

    async def group_and_task(self, episode: Episode) -> tuple[GroupRecord, Task | None]:
        async with open_for_reading(self._folder.path) as reader:
            group = await reader.group(episode.group_id)
            task = await reader.task(episode.task_id)
        for member in group.members:
            if member.outcome == "running" and not self._folder.is_live():
                member.outcome = "cancelled"
        return group, task

    def placement(self, episode: Episode, contents: Contents) -> Page:
        return {"off_screen": contents.needs.off_screen, "assumed_max_pixels": None}

    async def replies(self, ids: Sequence[str]) -> Mapping[str, Sequence[str]]:
        async with open_for_reading(self._folder.path) as reader:
            return await reader.listing.replies(ids)

    async def times(self, ids: Sequence[str]) -> Mapping[str, Times]:
        async with open_for_reading(self._folder.path) as reader:
            return await reader.listing.times(ids)

    def image_path(self, name: str) -> Path | None:
        if not re.fullmatch(r"[0-9a-f]{64}", name):
            return None
        return within(self._folder.image_path(name), self._folder.path / "blobs")

    def _stamp(self) -> tuple[int, ...] | None:
        """None while it is live."""
        files = (path for path in (self._log, self._folder.path / "run.json") if path.exists())
        return None if self._folder.is_live() else tuple(one.stat().st_mtime_ns for one in files)

    async def _follow_log(self) -> None:
        if log := within(self._log, self._folder.logs):
            await anyio.to_thread.run_sync(self._events.follow, log)

    async def _read_rows(self, reader: Reader, settings: Mapping[str, Any]) -> None:
        """Once for each start, which has stored its tasks by the time that it logs its tree."""
        starts = self._events.start_count
        if settings and self._listed_by_start != starts:
            or_whole = stored_needs(settings).uses_gateway
            rows = {id: task.data for id, task in (await reader.tasks()).items()}
            self._listed_as = {id: instruction_in(rows[id], or_whole=or_whole) for id in rows}
            self._listed_by_start = starts

    async def _read_attempts(self, reader: Reader, since: float) -> None:
        async for page in reader.listing.attempts(since):
            for attempt, fault in page:
                if fault:
                    error = msgspec.json.decode(fault, type=ErrorDict)
                    attempt.cause = cause = cause_of(error)
                    self._causes[cause] = error
                if attempt.instruction:
                    self._note_instruction(attempt.task_id, attempt.instruction)
                self._attempts[attempt.id] = attempt

    def _note_instruction(self, task_id: str, instruction: str) -> None:
        known = self._played_as.setdefault(task_id, instruction)
        if known != instruction and not known.startswith(_EXAMPLE):
            self._played_as[task_id] = _EXAMPLE + known
