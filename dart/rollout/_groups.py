"""The groups under way: which members still have to run, and when to give up on one."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass

from structlog.typing import FilteringBoundLogger

from dart.actors import ErrorDict, Fault, RemoteError, headline
from dart.records import Episode, Group
from dart.store import GroupProgress, Store

_MAX_EXCUSED = 20
"""The most faults of one member during outages, since it may be what brings the service down."""
_MEMBERS_TO_SET_ASIDE = 3
_TASKS_TO_STOP = 5


@dataclass(eq=False)
class RolloutRequest:
    """One member of a group, through all its attempts."""

    group: Group
    member: int
    faults: int = 0
    """Its faults that count against `rollout.max_attempts`."""
    excused: int = 0
    """Its faults during outages, which do not."""


@dataclass
class _Tally:
    """How far an open group has got."""

    unsettled: int
    """Members that are neither scored nor given up on."""
    scored: int
    failed_before: bool
    """Whether an earlier start set it aside. A known failure is no sign of a new, general one."""
    faulted: bool = False


class GroupTracker:
    """Queues the members of open groups, retries those that fault, and closes each group."""

    def __init__(self, store: Store, max_attempts: int, log: FilteringBoundLogger) -> None:
        self._store = store
        self._max_attempts = max_attempts
        self._log = log
        self._queues = {"eval": deque[RolloutRequest](), "train": deque[RolloutRequest]()}
        self._open: dict[str, _Tally] = {}
        self._given_up_in_a_row: Counter[str] = Counter()
        """For each task, the members given up on since its last scored episode."""
        self._failing: set[str] = set()
        """Tasks that lost a whole group since any episode was last scored."""
        self._playing = 0
        self.given_up = 0
        """How many members the run's closed groups lack."""
        self.set_aside: set[str] = set()
        """The ids of tasks that keep faulting, and are not played again until a resume."""
        self.last_fault: ErrorDict | None = None
        self.on_scored: Callable[[Episode], None] | None = None

    def is_empty(self) -> bool:
        """Whether no group is open."""
        return not self._open

    def awaits_verdict(self) -> bool:
        """Whether so many tasks fail that only an episode still playing can clear the rest."""
        if len(self._failing) < _TASKS_TO_STOP:
            return False
        if not self._playing:
            raise self.stop(f"{_TASKS_TO_STOP} tasks in a row had nothing but faults")
        return True

    def unsettled(self) -> int:
        """How many members of open groups are playing, or have yet to."""
        return sum(tally.unsettled for tally in self._open.values())

    async def add(self, progress: GroupProgress, *, playable: bool = True) -> None:
        """Queue a group's unscored members. One that is not `playable` is closed as it is."""
        group = progress.group
        if progress.state == "set_aside":
            self.given_up -= group.size - len(progress.scored)
        members = []
        if playable:
            members = [member for member in range(group.size) if member not in progress.scored]
        self._open[group.id] = _Tally(
            unsettled=len(members),
            scored=len(progress.scored),
            failed_before=progress.state == "set_aside",
        )
        self._queues[group.split].extend(RolloutRequest(group, member) for member in members)
        if not members:
            await self._close(group)

    async def next_request(self) -> RolloutRequest | None:
        """The next member to play. Evaluations go first, as they keep old weights in use."""
        for queue in self._queues.values():
            while queue:
                request = queue.popleft()
                if request.group.task_id not in self.set_aside:
                    self._playing += 1
                    return request
                await self._settle(request)
        return None

    async def record(self, request: RolloutRequest, episode: Episode, *, outage: bool) -> None:
        """Take the end of an attempt. `outage` excuses its fault."""
        try:
            if episode.fault is None:
                await self._record_score(request, episode)
            else:
                await self._record_fault(request, episode.fault, outage)
        finally:
            self._playing -= 1

    def stop(self, reason: str) -> Fault:
        """An error that ends the run, with the last fault as its cause."""
        if self.last_fault is None:
            return Fault(reason)
        fault = Fault(reason, boundary=self.last_fault["boundary"])
        fault.__cause__ = RemoteError(self.last_fault)
        return fault

    async def _record_score(self, request: RolloutRequest, episode: Episode) -> None:
        self._open[request.group.id].scored += 1
        self._given_up_in_a_row.pop(request.group.task_id, None)
        self._failing.clear()
        if self.on_scored:
            self.on_scored(episode)
        await self._settle(request)

    async def _record_fault(self, request: RolloutRequest, fault: ErrorDict, outage: bool) -> None:
        self.last_fault = fault
        self._open[request.group.id].faulted = True
        if outage:
            request.excused += 1
        else:
            request.faults += 1
        if request.faults < self._max_attempts and request.excused < _MAX_EXCUSED:
            self._queues[request.group.split].appendleft(request)
            return
        task = request.group.task_id
        self._given_up_in_a_row[task] += 1
        if self._given_up_in_a_row[task] >= _MEMBERS_TO_SET_ASIDE and task not in self.set_aside:
            self.set_aside.add(task)
            message = f"Set aside {task}, which keeps faulting. {headline(fault)}"
            self._log.warning("set_aside", task=task, message=message)
            await self._store.set_task_aside(task, headline(fault))
        await self._settle(request)

    async def _settle(self, request: RolloutRequest) -> None:
        """A member is done with. The last one closes its group."""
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
        if lacking := group.size - scored:
            self.given_up += lacking
            self._log.warning("given_up", task=group.task_id, group=group.id, episodes=lacking)
