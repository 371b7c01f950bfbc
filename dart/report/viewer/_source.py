"""What the views are made from, wherever it is kept."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from dart.actors import ErrorDict
from dart.config import StoredNeeds, stored_needs
from dart.records import Episode, Summary, Version
from dart.report.viewer._events import Part, WeightLoad
from dart.store import Attempt, Times

Page = dict[str, Any]
"""A view's data, for its script."""


class NotFound(Exception):
    """An address that names nothing."""


@dataclass
class Contents:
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
    parts: Sequence[Part] = ()
    loads: Sequence[WeightLoad] = ()
    notes: Sequence[str] = ()
    starts: Sequence[float] = ()
    """When the run was started and resumed, as far as its log says."""
    unpruned: Container[str] | None = None
    """The episodes that still have their steps, if some do not."""

    @cached_property
    def needs(self) -> StoredNeeds:
        """What the run's agent and environment declared."""
        return stored_needs(self.settings)

    def is_success(self, reward: float | None) -> bool:
        """Whether an episode with this reward, if it has one, succeeded."""
        return reward is not None and reward >= self.summary.success_at


class Source(Protocol):
    def may_have_changed(self) -> bool: ...

    async def read(self) -> Contents: ...

    async def episode(self, id: str) -> Episode | None: ...

    async def times(self, ids: Sequence[str]) -> Mapping[str, Times]: ...

    def image_path(self, name: str) -> Path | None:
        """None for a name that it did not give, or a file that lies outside it."""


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
