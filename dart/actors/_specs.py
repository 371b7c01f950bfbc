"""What a supervisor is told about its children, and what it tells about them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Literal, Protocol

from anyio.abc import TaskStatus

from dart.actors._errors import ErrorDict

State = Literal["waiting", "starting", "running", "stopping", "exited", "stopped"]


class Actor(Protocol):
    """An async function that calls `task_status.started()` once it is ready, or a Supervisor."""

    async def __call__(self, *, task_status: TaskStatus[None]) -> None: ...


@dataclass(frozen=True)
class Child:
    """An actor that a `Supervisor` runs, with the rules for restarting it."""

    name: str
    run: Actor
    """An async function that calls `task_status.started()` once it is ready, or a `Supervisor`."""
    _: KW_ONLY
    restart: Literal["permanent", "transient", "temporary"] = "permanent"
    """A `permanent` child is always restarted, a `transient` one only after an error, and a
    `temporary` one never."""
    significant: bool = False
    """Whether its supervisor ends when the child ends and is not restarted. If the child failed,
    the supervisor raises its error."""
    start_timeout: float = 60
    """Seconds that the child may take to become ready."""
    stop_timeout: float = 30
    """Seconds that the child's clean-up may delay the stopping of earlier children."""
    is_fatal: Callable[[ErrorDict], bool] | None = None
    """A function that tells whether an error is one that no restart would cure. The supervisor then
    ends with that error."""


@dataclass(frozen=True)
class RestartBudget:
    """Limits restarts. More than `restarts` within `window` seconds raise `Escalation`."""

    restarts: int = 3
    window: float = 300
    first_delay: float = 0.5
    """Seconds to wait before a restart. The wait doubles with each restart in the window."""
    max_delay: float = 30
    """The longest wait before a restart, in seconds."""


@dataclass(frozen=True)
class ChildEvent:
    """A change in a child's life, which a supervisor reports to its `on_event`."""

    path: str
    """The children's names from the top of the tree down, joined by slashes."""
    kind: Literal["started", "finished", "failed", "restarting", "stop_overdue"]
    error: ErrorDict | None = None
    """The child's error, for "failed" and for "restarting" after a failure."""


@dataclass(frozen=True)
class ChildSnapshot:
    """A child's state at one moment. If it is a supervisor, `children` has its own children."""

    name: str
    state: State
    restarts: int
    last_error: ErrorDict | None
    children: tuple[ChildSnapshot, ...]
