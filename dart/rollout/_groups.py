"""The groups under way: which members still have to run, and when to give up on one."""

from collections import Counter, deque
from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from dart.actors import ErrorDict, Fault, RemoteError, headline
from dart.records import Episode, Group
from dart.store import GroupProgress, Store

_MAX_EXCUSED = 20
"""Faults of one episode during outages. It may be what brings the service down."""
_MEMBERS_TO_SET_ASIDE = 3
_TASKS_TO_STOP = 5


@dataclass(eq=False)
class RolloutRequest:
    """One member of a group, through all its attempts."""

    group: Group
    member: int
    faults: int = 0
    excused: int = 0


@dataclass
class _Tally:
    unsettled: int
    scored: int
    failed_before: bool
    """In an earlier start. A known failure is no sign of a new, general one."""
    faulted: bool = False


class GroupTracker:
    def __init__(self, store: Store, max_attempts: int, log: FilteringBoundLogger) -> None:
        self._store = store
        self._max_attempts = max_attempts
        self._log = log
        self._queues = {"eval": deque[RolloutRequest](), "train": deque[RolloutRequest]()}
        self._open: dict[str, _Tally] = {}
        self._given_up: Counter[str] = Counter()
        """By task, since its last scored episode."""
        self._failing: set[str] = set()
        """Tasks that lost a whole group since any episode was last scored."""
        self._playing = 0
        self.set_aside: set[str] = set()
        self.last_fault: ErrorDict | None = None

    def is_empty(self) -> bool:
        return not self._open

    def awaits_verdict(self) -> bool:
        """Whether so many tasks fail that only an episode still playing can clear the rest."""
        if len(self._failing) >= _TASKS_TO_STOP and not self._playing:
            raise self.stop(f"{_TASKS_TO_STOP} tasks in a row had nothing but faults")
        return len(self._failing) >= _TASKS_TO_STOP

    def unsettled(self) -> int:
        return sum(tally.unsettled for tally in self._open.values())

    async def add(self, progress: GroupProgress, *, playable: bool = True) -> None:
        group, scored = progress.group, progress.scored
        members = [member for member in range(group.size) if playable and member not in scored]
        self._open[group.id] = _Tally(len(members), len(scored), progress.state == "set_aside")
        self._queues[group.split].extend(RolloutRequest(group, member) for member in members)
        if not members:
            await self._close(group)

    async def next_request(self) -> RolloutRequest | None:
        """Evaluations go first, because they keep old weights in use."""
        for queue in self._queues.values():
            while queue:
                request = queue.popleft()
                if request.group.task_id not in self.set_aside:
                    self._playing += 1
                    return request
                await self._settle(request)
        return None

    async def record(self, request: RolloutRequest, episode: Episode, *, outage: bool) -> None:
        try:
            await self._record(request, episode, outage)
        finally:
            self._playing -= 1

    async def _record(self, request: RolloutRequest, episode: Episode, outage: bool) -> None:
        task = request.group.task_id
        if episode.fault is None:
            self._open[request.group.id].scored += 1
            self._given_up.pop(task, None)
            self._failing.clear()
            return await self._settle(request)
        self.last_fault = episode.fault
        self._open[request.group.id].faulted = True
        request.excused += outage
        request.faults += not outage
        if request.faults < self._max_attempts and request.excused < _MAX_EXCUSED:
            return self._queues[request.group.split].appendleft(request)
        self._given_up[task] += 1
        if self._given_up[task] >= _MEMBERS_TO_SET_ASIDE and task not in self.set_aside:
            self.set_aside.add(task)
            message = f"Set aside {task}, which keeps faulting. {headline(episode.fault)}"
            self._log.warning("set_aside", task=task, message=message)
            await self._store.set_task_aside(task, headline(episode.fault))
        await self._settle(request)

    def stop(self, reason: str) -> Fault:
        """An error that ends the run, with the last fault as its cause."""
        fault = Fault(reason, boundary=self.last_fault["boundary"] if self.last_fault else "")
        fault.__cause__ = RemoteError(self.last_fault) if self.last_fault else None
        return fault

    async def _settle(self, request: RolloutRequest) -> None:
        tally = self._open[request.group.id]
        tally.unsettled -= 1
        if tally.unsettled:
            return
        await self._close(request.group)
        if tally.faulted and not (tally.scored or tally.failed_before):
            self._failing.add(request.group.task_id)

    async def _close(self, group: Group) -> None:
        scored = self._open[group.id].scored
        enough = group.size if group.split == "eval" else 1
        await self._store.mark_groups([group.id], "complete" if scored >= enough else "set_aside")
        del self._open[group.id]
