"""A repeatable "something changed" for tasks that wait on shared state."""

import anyio


class Signal:
    """Subscribe, look at the state, then wait: a change in between is not missed."""

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def subscribe(self) -> anyio.Event:
        """An event that the next `notify` sets."""
        if self._next is None:
            self._next = anyio.Event()
        return self._next

    def notify(self) -> None:
        if self._next is not None:
            self._next.set()
            self._next = None
