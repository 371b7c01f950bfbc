"""Telling an outage from a broken task, and waiting it out."""

import math
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart.actors import ErrorDict, Fault, RemoteError, Signal, deadline, describe, headline

_FIRST_DELAY = 0.2
_MAX_DELAY = 5


class Health:
    """Runs each service's check after a fault, and pauses the run while one fails."""

    def __init__(
        self,
        checks: Mapping[str, Callable[[], Awaitable[None]]],
        outage_timeout: float,
        log: FilteringBoundLogger,
        fatal: tuple[type[Exception], ...] = (),
    ) -> None:
        """What a check raises of `fatal` is passed on, since no wait would mend it."""
        self._checks = checks
        self._fatal = fatal
        self._timeout = outage_timeout
        self._log = log
        self._checking = anyio.Lock()
        self._recovered_at = -math.inf
        self._doubts = 0
        self._cleared = Signal()

    async def wait_until_up(self) -> None:
        """Wait until no fault is being looked into."""
        while self._doubts:
            await self._cleared.subscribe().wait()

    @contextmanager
    def in_doubt(self) -> Iterator[None]:
        """Hold back new episodes, which an outage would doom, while a fault is looked into."""
        self._doubts += 1
        try:
            yield
        finally:
            self._doubts -= 1
            self._cleared.notify()

    async def outage_since(self, moment: float) -> bool:
        """Tell whether a service was down after `moment`. While one is down, wait for it."""
        async with self._checking:
            if self._recovered_at >= moment:
                return True
            problem = await self._find_problem()
            if problem is None:
                return False
            await self._wait_out(problem)
            self._recovered_at = anyio.current_time()
            return True

    async def _wait_out(self, problem: ErrorDict) -> None:
        self._log.warning(
            "outage",
            error=problem,
            message=f"Paused for up to {self._timeout:g} s. {headline(problem)}",
        )
        boundary = problem["boundary"]
        with anyio.move_on_after(self._timeout):
            for delay in backoff(_FIRST_DELAY, _MAX_DELAY):
                await anyio.sleep(delay)
                latest = await self._find_problem()
                if latest is None:
                    message = f"The {problem['boundary']} is back."
                    self._log.info("recovered", boundary=boundary, message=message)
                    return
                problem = latest
                self._log.info("still_down")  # shows how long it lasted, if the run is killed
        raise Fault(
            f"the {problem['boundary']} stayed down for {self._timeout:g} s (run.outage_timeout)",
            boundary=problem["boundary"],
        ) from RemoteError(problem)

    async def _find_problem(self) -> ErrorDict | None:
        for name, check in self._checks.items():
            try:
                with deadline(self._timeout, f"checking the {name}"):
                    await check()
            except self._fatal:
                raise
            except Exception as exception:  # noqa: BLE001 - any failure means it is down
                return describe(exception, name)
        return None
