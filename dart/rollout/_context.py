"""An episode that is under way, as its player sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dart._support.rewards import Score
from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Fault
from dart.config import Config
from dart.policy import Session
from dart.records import Ending, Episode, Step, Task


@dataclass
class RolloutContext:
    """What a player needs for one attempt, and where it records the steps and the reward."""

    config: Config
    episode: Episode
    task: Task
    session: Session
    """The episode's way to the policy."""
    max_steps: int
    on_step: Callable[[Step], None] | None = None
    output: list[str] = field(default_factory=list)
    """The end of what a command wrote."""

    @property
    def temperature(self) -> float:
        """The sampling temperature of the episode's split."""
        if self.episode.split == "eval":
            return self.config.eval.temperature
        return self.config.policy.temperature

    def seed_for(self, number: int) -> int:
        """Return the sampling seed of the episode's model call with this number."""
        episode = self.episode
        return derive_seed("step", self.config.run.seed, episode.seed, episode.member, number)

    def add(self, step: Step) -> None:
        """Record a step."""
        self.episode.steps.append(step)
        if self.on_step:
            self.on_step(step)

    def mark(self, phase: str) -> None:
        """Record that the episode has reached this phase, for the timeline."""
        self.episode.marks[phase] = runtime().now()

    def score(self, ending: Ending, score: Score) -> None:
        """Record the reward, which makes the episode a scored one."""
        steps = len(self.episode.steps)
        if score.step_rewards and len(score.step_rewards) != steps:
            raise Fault(
                f"step_rewards has {len(score.step_rewards)} numbers, for {steps} steps",
                retryable=False,
            )
        self.mark("scored")
        self.episode.outcome = "scored"
        self.episode.ending = ending
        self.episode.reward = score.reward
        self.episode.scores = score.scores
        self.episode.step_rewards = score.step_rewards
