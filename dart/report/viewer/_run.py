"""One run's views."""

import re
from collections.abc import Mapping, Sequence

from dart.records import Episode, Step
from dart.report.viewer._episodes import episode_page, episodes_page
from dart.report.viewer._lanes import lanes_page
from dart.report.viewer._paging import number_in
from dart.report.viewer._search import ReplySearch
from dart.report.viewer._snapshot import Snapshot, SnapshotCache
from dart.report.viewer._source import NotFound, Page, Source


class Run:
    """A run of dart's or a folder of trajectories, under the name that addresses have for it."""

    def __init__(self, name: str, source: Source, cache: SnapshotCache) -> None:
        self.name = name
        self.source = source
        self.cache = cache
        self._search = ReplySearch(source)

    def heading(self, snapshot: Snapshot) -> Page:
        """What every view of the run shows, or needs to know."""
        contents = snapshot.contents
        summary = contents.summary
        outage = self.source.current_outage()  # known even while the store is what is down
        state = "paused" if outage else summary.state
        return {
            "name": self.name,
            "model": summary.model,
            "state": state if contents.is_run else "recorded",
            "outage": outage,
            "faults": summary.episodes.fault,
            "retried": sum(one.count for one in contents.log.retried.values()),
            "restarts": len(contents.incidents),
            "success_at": summary.success_at,
            "trains": bool(contents.settings.get("train")),
            "measure": contents.measure,
            "has_success": contents.has_success,
            "notes": [*filter(None, [self.cache.problem()]), *contents.notes],
        }

    async def page(self, snapshot: Snapshot, view: Sequence[str], query: Mapping[str, str]) -> Page:
        """The data of the view whose address has these parts."""
        contents = snapshot.contents
        match view:
            case ["overview"]:
                return snapshot.overview
            case ["timeline"]:
                window = number_in(query, "end"), number_in(query, "span")
                lanes = await lanes_page(contents, self.source, *window)
                return lanes | {"throughput": snapshot.overview["throughput"]}
            case ["tasks"]:
                return snapshot.tasks.page(query)
            case ["episodes"]:
                return await episodes_page(contents, self._search, query)
            case ["faults"]:
                return snapshot.faults
            case ["episode", id]:
                episode = await self._episode(id)
                beside = await self._episode(query["beside"]) if "beside" in query else None
                group, task = await self.source.group_and_task(episode)
                page = episode_page(contents, episode, beside, group, task)
                return page | self.source.placement(episode, contents)
        raise NotFound("There is no such view.")

    async def step(self, episode_id: str, number: str) -> Step:
        """One step in full. They are counted from 1."""
        steps = (await self._episode(episode_id)).steps
        if not (re.fullmatch(r"[0-9]{1,6}", number) and 0 < int(number) <= len(steps)):
            raise NotFound("This episode has no such step.")
        return steps[int(number) - 1]

    async def _episode(self, id: str) -> Episode:
        if (episode := await self.source.episode(id)) is None:
            raise NotFound("This run has no such episode.")
        return episode
