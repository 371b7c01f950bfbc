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
    name: str
    run: Actor
    _: KW_ONLY
    restart: Literal["permanent", "transient", "temporary"] = "permanent"
    """Restart always, only after an error, or never."""
    significant: bool = False
    """When it ends and is not restarted, its supervisor ends too, with its error if it had one."""
    start_timeout: float = 60
    stop_timeout: float = 30
    """How long its clean-up may hold back the stopping of earlier children."""
    is_fatal: Callable[[ErrorDict], bool] | None = None
    """Tells of an error that no restart would cure. Its supervisor then ends with that error."""


@dataclass(frozen=True)
class RestartBudget:
    """More than `restarts` restarts within `window` seconds end the supervisor."""

    restarts: int = 3
    window: float = 300
    first_delay: float = 0.5
    """The wait before a restart. It doubles with each restart in the window."""
    max_delay: float = 30


@dataclass(frozen=True)
class ChildEvent:
    path: str
    """Names from the top of the tree down, joined by slashes."""
    kind: Literal["started", "finished", "failed", "restarting", "stop_overdue"]
    error: ErrorDict | None = None
    """Set for "failed", and for "restarting" after a failure."""


@dataclass(frozen=True)
class ChildSnapshot:
    name: str
    state: State
    restarts: int
    last_error: ErrorDict | None
    children: tuple[ChildSnapshot, ...]
