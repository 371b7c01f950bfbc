"""What the views are made from, wherever it is kept."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

from dart._support.means import component_means
from dart.actors import ErrorDict
from dart.config import StoredNeeds, stored_needs
from dart.records import Episode, Incident, Summary, Task, Version
from dart.report._outages import Outage
from dart.report.viewer._events import Logged
from dart.store import Attempt, GroupRecord, Times, Trial, decode_components

Page = dict[str, Any]
"""A view's data, for its script."""


class NotFound(Exception):
    """An address that names nothing."""


@dataclass
class Contents:
    """A run as it stood at one moment, without its steps."""

    summary: Summary
    attempts: Sequence[Attempt]
    """In the order they started."""
    causes: Mapping[str, ErrorDict]
    """The latest fault of each."""
    now: float
    """The present for a live run, and else its last sign of life."""
    is_run: bool = True
    """Trajectory folders have no times, versions or tokens."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    versions: Sequence[Version] = ()
    incidents: Sequence[Incident] = ()
    log: Logged = field(default_factory=Logged)
    notes: Sequence[str] = ()
    instructions: Mapping[str, str] = field(default_factory=dict)
    """The start of each task's instruction. Of a task that varies, an example."""
    exam: str | None = None
    """The fingerprint of the evaluations that the summary shows."""
    trials: Mapping[int, Sequence[Trial]] = field(default_factory=dict)
    """Of those evaluations, by version."""
    unpruned: Container[str] | None = None
    """The episodes that still have their steps, if some do not."""

    @cached_property
    def needs(self) -> StoredNeeds:
        """What the run's agent and environment declared."""
        return stored_needs(self.settings)

    @cached_property
    def measure(self) -> Literal["success", "reward"]:
        """What the views lead with. Where rewards are 0 or 1, both say the same."""
        summary = self.summary
        is_plain = summary.rewards_are_binary and 0 < summary.success_at <= 1
        return "success" if is_plain else "reward"

    @cached_property
    def has_success(self) -> bool:
        """False where nothing can succeed by design, so that a rate of 0% would mislead."""
        summary = self.summary
        if summary.success_at_is_set or summary.success_rate:
            return True
        return summary.rewards_are_binary and self.setting("teacher.reward_weight") != 0

    def setting(self, key: str) -> Any:
        """A setting of the latest start, such as "env.max_concurrent", or None if it has none."""
        section, name = key.split(".")
        return (self.settings.get(section) or {}).get(name)

    def is_success(self, reward: float | None) -> bool:
        """Whether an episode with this reward, if it has one, succeeded."""
        return reward is not None and reward >= self.summary.success_at


class Source(Protocol):
    """A run of dart's, or a folder of trajectories."""

    def may_have_changed(self) -> bool:
        """Whether `read` might give anything new."""

    async def read(self) -> Contents:
        """Read it as it stands now."""

    def current_outage(self) -> Outage | None:
        """The outage that has paused it, as of the last try to read it."""

    async def episode(self, id: str) -> Episode | None:
        """One episode with its steps, if there is such an episode."""

    async def group_and_task(self, episode: Episode) -> tuple[GroupRecord, Task | None]:
        """The episode's group, and its task if that is stored."""

    def placement(self, episode: Episode, contents: Contents) -> Page:
        """What became of points `off_screen`, and `assumed_max_pixels` where they are a guess."""

    async def times(self, ids: Sequence[str]) -> Mapping[str, Times]:
        """The marks and the steps' times of these episodes."""

    async def replies(self, ids: Sequence[str]) -> Mapping[str, Sequence[str]]:
        """What the model wrote in each step of these episodes."""

    def image_path(self, name: str) -> Path | None:
        """None for a name that it did not give, or a file that lies outside it."""


def mean_components(counts: Mapping[str | None, int]) -> dict[str, float]:
    """Each component's mean, from how many attempts have each `Attempt.scores`."""
    return component_means((decode_components(text), n) for text, n in counts.items() if text)


def as_utf8(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="replace").decode()


def within(path: Path, folder: Path) -> Path | None:
    """The plain file that `path` leads to, unless a link takes it out of `folder`."""
    try:
        target = path.resolve()
        return target if target.is_relative_to(folder.resolve()) and target.is_file() else None
    except (OSError, RuntimeError):  # a loop of links
        return None
