"""What the store tells a live run's scheduler and learner about its groups."""

from dataclasses import dataclass, field

from dart.records import SUCCESS, Group, GroupState

Advantages = dict[str, list[float]]
"""Those of a group, by episode. An episode has one for each step, or one for all its steps."""


@dataclass(frozen=True)
class Backlog:
    """How far the learner is, and how much lies before it."""

    version: int
    """The learner's newest version, which may not be published yet."""
    pending: int
    """Training groups that are under way, or waiting for the learner."""
    draining: bool
    """No more groups will come, so a partial batch should be trained."""


@dataclass
class GroupProgress:
    """An unfinished group, and how far it has been played."""

    group: Group
    state: GroupState
    scored: set[int] = field(default_factory=set)
    """The members that have a scored episode."""
    is_outdated: bool = False
    """Whether any of those was played with other settings than the run has now."""


@dataclass(frozen=True)
class ResumeState:
    """What a resumed run must know of the groups of earlier starts."""

    unfinished: list[GroupProgress]
    training: set[str]
    """The ids of all training groups."""
    evaluated: set[tuple[str | None, int]]
    """The fingerprint and the version of each evaluation that has begun."""
    given_up: int
    """How many members the closed groups lack."""
    unsupported: int
    """How many tasks cannot run at all."""


@dataclass(frozen=True)
class GroupStats:
    """A summary of a training group's scored episodes."""

    id: str
    task_id: str
    scored: int
    lowest_reward: float
    highest_reward: float
    oldest_version: int
    pruned: int = 0
    outdated: int = 0
    """How many were played with other settings than the run has now."""
    success_at: float = SUCCESS

    @property
    def has_success(self) -> bool:
        """Whether any of them succeeded."""
        return self.highest_reward >= self.success_at
