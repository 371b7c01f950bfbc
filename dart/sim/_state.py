"""What all simulated parts share: the seed's chances, the record of events and the meters."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable
from random import Random

import trio

from dart.actors import Signal
from dart.sim._audit import Audit
from dart.sim._scenario import Duration, Outage, Scenario

EPOCH = 1_800_000_000


class SimulationState:
    def __init__(self, scenario: Scenario, narrate: Callable[[str], None] | None) -> None:
        self.scenario, self.config, self.workload = scenario, scenario.config, scenario.workload
        self.chance = Random(scenario.seed)
        self.audit = Audit(scenario)
        self.mishaps: Counter[str] = Counter()
        self.busy: dict[str, list[tuple[float, float]]] = defaultdict(list)
        """When each kind of part did work of its own, as opposed to waiting."""
        self.updates: list[tuple[float, int]] = []
        """When each ended, and its episodes."""
        self.scored: list[float] = []
        self.progressed = Signal()
        self._outages: dict[tuple[str, str], list[Outage]] = defaultdict(list)
        for outage in scenario.trouble.outages:
            self._outages[outage.kind, outage.target].append(outage)
        self._trace = hashlib.sha256()
        self._narrate = narrate

    @property
    def digest(self) -> str:
        return self._trace.hexdigest()[:16]

    def note(self, event: str) -> None:
        line = f"{trio.current_time():10.3f}  {event}"
        self._trace.update(line.encode())
        if self._narrate:
            self._narrate(line)

    def is_calm(self) -> bool:
        return trio.current_time() >= self.scenario.trouble.until

    def happens(self, mishap: str) -> bool:
        chance = self.scenario.trouble.chances.get(mishap)
        if not chance or self.is_calm() or self.chance.random() >= chance:
            return False
        self.mishaps[mishap] += 1
        self.note(f"! {mishap}")
        return True

    def is_out(self, kind: str, target: str, since: float | None = None) -> bool:
        """Whether such an outage holds now, or has held at any time `since`."""
        now = trio.current_time()
        for outage in self._outages.get((kind, target), ()):
            if outage.start <= now and (now if since is None else since) < outage.end:
                self.mishaps[kind] += since is None
                return True
        return False

    async def spend(self, duration: Duration, *parts: str) -> None:
        await trio.sleep(self.book(duration, *parts))

    def book(self, duration: Duration, *parts: str) -> float:
        now, seconds = trio.current_time(), duration.draw(self.chance)
        for part in parts:
            self.busy[part].append((now, now + seconds))
        return seconds
