"""Waits for the teacher's servers to come back. The learner, and so the run, waits meanwhile."""

from collections.abc import Awaitable, Callable
from itertools import count
from typing import TypeVar

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart.actors import Fault, describe, headline

_FIRST_DELAY = 0.1
_MAX_DELAY = 5
_FAILURES_BEFORE_PAUSE = 3

Result = TypeVar("Result")


class Outage:
    """However many calls an outage holds up, the user is told once of its start and of its end."""

    def __init__(self, timeout: float, log: FilteringBoundLogger) -> None:
        self._timeout = timeout
        self._log = log
        self._held_up = 0

    async def outlast(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Repeat `call` until it succeeds, for up to the timeout from its first failure."""
        delays = backoff(_FIRST_DELAY, _MAX_DELAY)
        with anyio.CancelScope() as patience:
            for failures in count():
                try:
                    result = await call()
                except Fault as fault:
                    cause = fault
                else:
                    if failures >= _FAILURES_BEFORE_PAUSE:
                        self._resume()
                    return result
                if failures == 0:
                    patience.deadline = anyio.current_time() + self._timeout
                if failures + 1 == _FAILURES_BEFORE_PAUSE:
                    self._pause(cause)
                await anyio.sleep(next(delays))
        raise Fault(
            f"the teacher stayed down for {self._timeout:g} s (run.outage_timeout)",
            boundary="teacher",
            retryable=False,
        ) from cause

    def _pause(self, cause: Fault) -> None:
        self._held_up += 1
        if self._held_up == 1:
            error = describe(cause)
            message = f"Paused for up to {self._timeout:g} s. {headline(error)}"
            self._log.warning("outage", error=error, message=message)

    def _resume(self) -> None:
        self._held_up -= 1
        if not self._held_up:
            self._log.info("recovered", message="The teacher is back.")
