"""An episode that is under way, as whatever plays it sees it."""

import math
import numbers
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Fault
from dart.config import Config
from dart.policy import Session
from dart.records import Ending, Episode, Step, Task


@dataclass
class RolloutContext:
    config: Config
    episode: Episode
    task: Task
    session: Session
    max_steps: int
    on_step: Callable[[Step], None] | None = None
    output: list[str] = field(default_factory=list)
    """The end of what a command wrote."""

    @property
    def temperature(self) -> float:
        return (
            self.config.eval if self.episode.split == "eval" else self.config.policy
        ).temperature

    def seed_for(self, number: int) -> int:
        episode = self.episode
        return derive_seed("step", self.config.run.seed, episode.seed, episode.member, number)

    def add(self, step: Step) -> None:
        self.episode.steps.append(step)
        if self.on_step:
            self.on_step(step)

    def mark(self, phase: str) -> None:
        self.episode.marks[phase] = runtime().now()

    def score(self, ending: Ending, reward: float) -> None:
        self.mark("scored")
        self.episode.outcome, self.episode.ending, self.episode.reward = "scored", ending, reward


class Player(Protocol):
    boundary: str
    """The part that is blamed for an error which names none."""

    async def play(self, rollout: RolloutContext) -> None:
        """Score the episode, or raise its fault."""


def finite(reward: object) -> float | None:
    with suppress(OverflowError):
        if isinstance(reward, numbers.Real) and math.isfinite(reward):
            return float(reward)
    return None


def require_number(reward: object) -> float:
    if (number := finite(reward)) is None:
        raise Fault(f"the reward is {reward!r:.200}, which is not a finite number", retryable=False)
    return number
