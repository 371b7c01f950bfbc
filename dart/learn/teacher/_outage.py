"""Waits for the teacher's servers to come back. The learner, and so the run, waits meanwhile."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.retries import note_retry
from dart.actors import Fault, describe, headline

_FIRST_DELAY = 0.1
_MAX_DELAY = 5
_QUIET_SECONDS = 1
"""A failure that a retry mends within this time is not worth a line."""

Result = TypeVar("Result")


class Outage:
    """However many calls an outage holds up, the user is told once of its start and of its end."""

    def __init__(self, timeout: float, log: FilteringBoundLogger) -> None:
        self._timeout = timeout
        self._log = log
        self._held_up = 0

    async def outlast(self, call: Callable[[], Awaitable[Result]]) -> Result:
        """Repeat `call` until it succeeds, for up to the timeout from its first failure."""
        began = anyio.current_time()
        is_held_up = False
        with anyio.CancelScope() as patience:
            for delay in backoff(_FIRST_DELAY, _MAX_DELAY):
                try:
                    result = await call()
                except Fault as fault:
                    cause = fault
                    note_retry(fault, "teacher")
                else:
                    if is_held_up:
                        self._resume()
                    return result
                now = anyio.current_time()
                patience.deadline = min(patience.deadline, now + self._timeout)
                if not is_held_up and now >= began + _QUIET_SECONDS:
                    is_held_up = True
                    self._pause(cause)
                await anyio.sleep(delay)
        raise Fault(
            f"the teacher stayed down for {self._timeout:g} s (run.outage_timeout)",
            boundary="teacher",
            retryable=False,
        ) from cause

    def _pause(self, cause: Fault) -> None:
        self._held_up += 1
        if self._held_up == 1:
            error = describe(cause, "teacher")
            message = f"Paused for up to {self._timeout:g} s. {headline(error)}"
            self._log.warning("outage", error=error, message=message)

    def _resume(self) -> None:
        self._held_up -= 1
        if not self._held_up:
            self._log.info("recovered", boundary="teacher", message="The teacher is back.")
