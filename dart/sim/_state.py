"""What all simulated parts share: the seed's chances, the record of events and the meters."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from random import Random

import trio
import trio.testing

from dart.actors import Signal
from dart.sim._audit import Audit
from dart.sim._scenario import Duration, Outage, Scenario

EPOCH = 1_800_000_000
_MAX_SUSPENSIONS = 2  # from the third on, dart may take them for routine


class SimulationState:
    """The world of one simulated run, which outlives each life of dart's process."""

    def __init__(self, scenario: Scenario, narrate: Callable[[str], None] | None) -> None:
        self.scenario = scenario
        self.config = scenario.config
        self.workload = scenario.workload
        self.chance = Random(scenario.seed)
        self.audit = Audit(scenario)
        self.mishaps: Counter[str] = Counter()
        self.busy: dict[str, list[tuple[float, float]]] = defaultdict(list)
        """When each kind of part did work of its own, as opposed to waiting."""
        self.updates: list[tuple[float, int]] = []
        """When each update ended, and how many episodes it had."""
        self.scored: list[float] = []
        self.progressed = Signal()
        self.is_updating = False
        self.suspensions = 0
        self.published: Callable[[], int] = lambda: 0
        """Gives the newest version that dart holds to be on the servers."""
        self._outages: dict[tuple[str, str], list[Outage]] = defaultdict(list)
        for outage in scenario.trouble.outages:
            self._outages[outage.kind, outage.target].append(outage)
        self._trace = hashlib.sha256()
        self._narrate = narrate

    @property
    def digest(self) -> str:
        """A hash of every event so far. A replay has the same."""
        return self._trace.hexdigest()[:16]

    def note(self, event: str) -> None:
        """Record an event at the present time."""
        line = f"{trio.current_time():10.3f}  {event}"
        self._trace.update(line.encode())
        if self._narrate:
            self._narrate(line)

    def is_calm(self) -> bool:
        """Whether the time of trouble is over."""
        return trio.current_time() >= self.scenario.trouble.until

    def happens(self, mishap: str) -> bool:
        """Draw whether a mishap strikes now, and record it if so."""
        chance = self.scenario.trouble.chances.get(mishap)
        if not chance or self.is_calm() or self.chance.random() >= chance:
            return False
        self.mishaps[mishap] += 1
        self.note(f"! {mishap}")
        return True

    def maybe_suspend(self) -> None:
        """Perhaps stop dart's process for a while, so that its timers all fall due at once."""
        if self.suspensions < _MAX_SUSPENSIONS and self.happens("suspended"):
            self.suspensions += 1
            clock = trio.lowlevel.current_clock()
            assert isinstance(clock, trio.testing.MockClock)
            clock.jump(self.chance.choice([4, 4, 25, 100]))

    def is_out(self, kind: str, target: str, since: float | None = None) -> bool:
        """Whether such an outage holds now, or has held at any time `since`."""
        now = trio.current_time()
        for outage in self._outages.get((kind, target), ()):
            if outage.start <= now and (now if since is None else since) < outage.end:
                if since is None:
                    self.mishaps[kind] += 1
                return True
        return False

    async def spend(self, duration: Duration, *parts: str) -> None:
        """Take a drawn time, during which `parts` count as busy."""
        await trio.sleep(self.book(duration, *parts))

    def book(self, duration: Duration, *parts: str) -> float:
        """Draw a time and count `parts` as busy for it, without waiting."""
        now = trio.current_time()
        seconds = duration.draw(self.chance)
        for part in parts:
            self.busy[part].append((now, now + seconds))
        return seconds
