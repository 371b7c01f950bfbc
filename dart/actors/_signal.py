"""A repeatable "something changed" for tasks that wait on shared state."""

import anyio


class Signal:
    """An event that can be set again and again, for tasks that wait on shared state.

    Subscribe, look at the state, and then wait. A change in between is not missed.
    """

    def __init__(self) -> None:
        self._next: anyio.Event | None = None

    def subscribe(self) -> anyio.Event:
        """Return an event that the next `notify` sets."""
        if self._next is None:
            self._next = anyio.Event()
        return self._next

    def notify(self) -> None:
        """Wake every task that has subscribed since the last call."""
        if self._next is not None:
            self._next.set()
            self._next = None
