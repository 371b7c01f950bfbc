"""When an outage has paused a run, as its log tells."""

from msgspec import Struct

from dart.actors import ErrorDict, headline


class Outage(Struct):
    """A stretch of time in which one part was down."""

    boundary: str
    """The part, such as "policy" or "store"."""
    cause: str
    started_at: float
    ended_at: float | None = None


class Outages:
    """Pairs the log's `outage` and `recovered` lines. Several parts may be down at once."""

    def __init__(self) -> None:
        self.all: list[Outage] = []
        self._open: list[Outage] = []

    def current(self) -> Outage | None:
        """The oldest outage that is not over."""
        return next(iter(self._open), None)

    def begin(self, time: float, error: ErrorDict) -> None:
        """Take an `outage` line. Each transaction that the store holds up writes one."""
        if all(one.boundary != error["boundary"] for one in self._open):
            outage = Outage(error["boundary"], headline(error), time)
            self.all.append(outage)
            self._open.append(outage)

    def recover(self, time: float, boundary: str | None) -> None:
        """Take a `recovered` line. With no part, as from an older dart, every outage ends."""
        for outage in self._open:
            if boundary in (None, outage.boundary):
                outage.ended_at = time
        self._open = [outage for outage in self._open if outage.ended_at is None]
