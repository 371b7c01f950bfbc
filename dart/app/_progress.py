"""What a run shows of itself while it goes on."""

from collections.abc import Callable
from dataclasses import dataclass

from dart._support.means import RecentRewards
from dart.actors import LeaseStatistics
from dart.records import Counts, Event


@dataclass(frozen=True)
class Progress:
    """How far a run has come, and how busy its slots are."""

    done: float
    """From 0 to 1."""
    episodes: Counts
    recent_successes: tuple[bool, ...]
    version: int
    environments: LeaseStatistics
    model_slots: LeaseStatistics
    given_up: int = 0
    """Episodes that their groups ended without."""
    tasks_set_aside: int = 0
    recent_rewards: RecentRewards | None = None
    warmup: float | None = None
    """The share of the warm-up that is done, while it lasts."""
    success_is_defined: bool = True
    """False if rewards are not all 0 or 1 and `rollout.success_at` is unset."""
    evaluating: tuple[int, ...] = ()
    """The versions whose evaluations have episodes under way."""
    is_updating: bool = False
    """Whether the learner is making an update."""
    trend: tuple[float, ...] = ()
    """The mean rewards of this start's training episodes, in stretches of equal length."""


class Observer:
    """Hears nothing. The command line overrides it."""

    def tell(self, message: str, *, warning: bool = False) -> None:
        """Something happened that the user should read."""

    def hear(self, event: Event) -> None:
        """Any line of the log. It may come from another thread."""

    def watch(self, progress: Callable[[], Progress]) -> None:
        """Episodes begin, and `progress` may be called from now on."""
