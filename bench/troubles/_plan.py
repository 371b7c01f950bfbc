"""From a seed to a run: its agent, its two troubles and their moments."""

import random
from dataclasses import dataclass

from ._stage import WINNING_CALLS
from ._troubles import TROUBLES, Trouble

_TRAINING_SHARE = 0.3
_MAX_DELAY = 0.4


@dataclass(frozen=True)
class Moment:
    """A trouble strikes `delay` seconds after the model gets its `call`th winning call."""

    trouble: Trouble
    call: int
    delay: float


@dataclass(frozen=True)
class Plan:
    kind: str
    trains: bool
    moments: list[Moment]

    def names(self) -> list[str]:
        return [moment.trouble.name for moment in self.moments]


def plan_of(seed: int) -> Plan:
    """The first trouble goes round the list, so that consecutive seeds cover them all."""
    rng = random.Random(seed)
    first = TROUBLES[seed % len(TROUBLES)]
    kind = rng.choice(first.kinds)
    others = [one for one in TROUBLES if one is not first and kind in one.kinds]
    second = rng.choice([one for one in others if not one.family or one.family != first.family])
    # The last third of the run is left for the troubles to show in.
    draws = sorted(
        (rng.randint(1, WINNING_CALLS * 2 // 3), rng.uniform(0, _MAX_DELAY)) for _ in range(2)
    )
    moments = [Moment(first, *draws[0]), Moment(second, *draws[1])]
    return Plan(kind, rng.random() < _TRAINING_SHARE, moments)
