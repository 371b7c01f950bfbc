"""Tells the run's log of failures that are tried again, which no episode's fault will show."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from dart.actors import ErrorDict, describe

_LISTENER: ContextVar[Callable[[ErrorDict], object] | None] = ContextVar("retries", default=None)


@contextmanager
def hearing_retries(listener: Callable[[ErrorDict], object]) -> Iterator[None]:
    """Give `listener` the retried failures of this task, and of the tasks that it starts."""
    token = _LISTENER.set(listener)
    try:
        yield
    finally:
        _LISTENER.reset(token)


def note_retry(failure: Exception, boundary: str) -> None:
    """Report a failure that is about to be tried again. Outside a run, nobody hears of it."""
    if listener := _LISTENER.get():
        listener(describe(failure, boundary))
