"""A server holds one set of full weights, so evaluations and roll-outs take turns."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dart.actors import Signal
from dart.policy._replica import Weights


class Turns:
    """Each holder has deadlines of its own, which bound the others' wait."""

    def __init__(self) -> None:
        self.weights: Weights | None = None
        """Whose turn it is."""
        self._holders = 0
        self._ended = Signal()

    @asynccontextmanager
    async def take(self, weights: Weights) -> AsyncIterator[None]:
        while self.weights not in (None, weights):
            await self._ended.subscribe().wait()
        self.weights = weights
        self._holders += 1
        try:
            yield
        finally:
            self._holders -= 1
            if not self._holders:
                self.weights = None
                self._ended.notify()
