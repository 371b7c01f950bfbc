"""Takes the failures of supervised parts to the log, the user and the store."""

from collections import deque

from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import ChildEvent, Signal, headline
from dart.records import Incident
from dart.store import Store

_MAX_UNSAVED = 100


class Incidents:
    """Logs each event of the supervisor tree at once, and stores the restarts when it can."""

    def __init__(self, store: Store, log: FilteringBoundLogger) -> None:
        self._store = store
        self._log = log
        self._unsaved: deque[Incident] = deque(maxlen=_MAX_UNSAVED)
        self._added = Signal()

    def note(self, event: ChildEvent) -> None:
        if event.kind == "stop_overdue":
            message = f"The {event.path} is still stopping. A VM's boot is waited out, to stop it."
            self._log.warning(event.kind, child=event.path, message=message)
        elif event.error is None:
            self._log.info(event.kind, child=event.path)
        elif event.kind == "restarting":
            message = f"Restarting the {event.path.split('/')[-1]}. {headline(event.error)}"
            self._log.warning(event.kind, child=event.path, error=event.error, message=message)
            self._unsaved.append(Incident(runtime().now(), event.path, event.error))
            self._added.notify()
        else:  # this ends the run, whose own record keeps the error
            self._log.error(event.kind, child=event.path, error=event.error)

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        task_status.started()
        while True:
            added = self._added.subscribe()
            await self.save()
            await added.wait()

    async def save(self) -> None:
        while self._unsaved:
            await self._store.add_incident(self._unsaved[0])
            self._unsaved.popleft()
