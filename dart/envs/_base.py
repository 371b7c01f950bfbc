"""What the rest of dart asks of an environment."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

import anyio
import structlog
from anyio.abc import TaskStatus

from dart.actors import Child, LeasePool, deadline
from dart.config import Config
from dart.records import Action, Ending, Observation, Task
from dart.tasks import read_task_names


class Environment(Protocol):
    """Serves one episode. Whatever it raises is a fault, so a bad action must not raise."""

    async def observe(self) -> Observation: ...

    async def act(self, action: Action) -> bool:
        """Carry out the action, and tell whether that ended the episode."""

    async def score(self, ending: Ending) -> float: ...


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Awaitable[str]]
    """Says what it found, or raises an error that gives the fix."""


class Provider:
    """What a run's episodes draw on besides the model: tasks, slots and shared services."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.slots = LeasePool(config.env.max_concurrent)
        """An episode holds one while its environment is open. Resize it to follow a quota."""
        self.start_timeout = config.env.timeout
        self.log = structlog.wrap_logger(structlog.ReturnLogger())
        """Becomes the run's log before anything starts. A `message` also goes to the user."""

    def tasks(self) -> list[Task]:
        """Called once, before anything starts. Raise `ConfigError` for bad input."""
        return [Task(name, domain=name.rpartition("/")[0]) for name in read_task_names(self.config)]

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Hold what episodes share, such as a browser. It is restarted if it ends."""
        task_status.started()
        await anyio.sleep_forever()

    def services(self) -> list[Child]:
        """In place of `serve`, for parts that restart apart."""
        return [Child("environment", self.serve)]

    async def check(self) -> None:
        """Raise while no episode can run. This tells an outage from a broken task."""

    def quick_checks(self) -> list[Check]:
        """For `dart doctor` and the start of a run. They must spend nothing."""
        return []

    def slow_checks(self) -> list[Check]:
        """For `dart doctor` alone."""
        return []

    async def prepare(self) -> None:
        """Install and download ahead, for `dart prepare`."""


class EnvProvider(Provider, ABC):
    """Hands out environments. A subclass is a valid `package.module:factory`."""

    @abstractmethod
    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Environment]:
        """Equal seeds must give the same instance of the task."""

    def slow_checks(self) -> list[Check]:
        return [Check("env", self._open_one)]

    async def _open_one(self) -> str:
        task, observation = await first_observation(self)
        return f"opened {task.id}: {observation.instruction}"


async def first_observation(provider: EnvProvider) -> tuple[Task, Observation]:
    task = next(task for task in provider.tasks() if not task.unsupported)
    async with anyio.create_task_group() as services:
        await services.start(provider.serve)
        with deadline(provider.config.env.timeout, f"opening {task.id}"):
            async with provider.open(task, 0) as environment:
                observation = await environment.observe()
        services.cancel_scope.cancel()
    return task, observation
