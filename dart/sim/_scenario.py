"""What is simulated: the work, how long its parts take, and what goes wrong."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Protocol

from dart.config import Config


class Duration(Protocol):
    """A distribution of times, in seconds."""

    @property
    def mean(self) -> float: ...

    def draw(self, chance: Random) -> float: ...


@dataclass(frozen=True)
class LogNormal:
    """Times that scatter around a median."""

    median: float
    sigma: float = 0

    @classmethod
    def with_mean(cls, mean: float, sigma: float) -> "LogNormal":
        return cls(mean / math.exp(sigma**2 / 2), sigma)

    @property
    def mean(self) -> float:
        return self.median * math.exp(self.sigma**2 / 2)

    def draw(self, chance: Random) -> float:
        return self.median * chance.lognormvariate(0, self.sigma)


@dataclass(frozen=True)
class Observed:
    """Times that are drawn from those of a real run."""

    seconds: Sequence[float]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.seconds)

    def draw(self, chance: Random) -> float:
        return chance.choice(self.seconds)


@dataclass(frozen=True, kw_only=True)
class Workload:
    """How long each part takes. The names are those of the `[plan]` settings."""

    boot: Duration
    setup: Duration
    generate: Duration
    act: Duration
    score: Duration
    stop: Duration
    update: Duration
    publish: Duration
    steps: Sequence[int]
    """Lengths of episodes, each as likely as the others."""
    server_calls: int
    signal: float = 1
    """The share of groups with mixed rewards. In the others, every member fails."""
    failing_steps: Sequence[int] = ()
    """Lengths of failed episodes, if those have their own."""
    follows_seeds: bool = True
    """Whether equal seeds give equal replies. If not, a retry is a new sample."""
    takes_turns: bool = False
    """Whether no server generates during an update."""
    serving: Callable[[float], tuple[Duration, int]] | None = None
    """For a plan: `generate` and `server_calls`, by the number of episodes on each server."""
    learner_bytes: Callable[[int], float] | None = None
    """For a plan: the learner's memory on each card, by the number of cards."""
    card_bytes: float = math.inf


@dataclass(frozen=True)
class Outage:
    """A span of time in which `target` has one kind of trouble."""

    kind: str
    target: str
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """All that goes wrong in a run."""

    chances: Mapping[str, float] = field(default_factory=dict)
    """For each kind of mishap, its chance at every opportunity."""
    outages: Sequence[Outage] = ()
    broken_task: str = ""
    """A task that always faults."""
    until: float = math.inf
    """After this time, nothing else goes wrong."""
    max_stops: int = 3
    """The most kills and Ctrl-Cs in one run."""


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """All that one simulated run follows from."""

    config: Config
    """Its `env.urls` and `policy.urls` name the servers to simulate."""
    workload: Workload
    quota: int
    """The most VMs that each emulator server grants."""
    seed: int = 0
    trouble: Trouble = Trouble()
    time_limit: float = 50_000
    """Simulated seconds by which the run must have ended."""
