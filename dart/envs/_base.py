"""What the rest of dart asks of an environment."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from dart.actors import LeasePool
from dart.config import Config
from dart.envs._task_list import read_task_names
from dart.records import Action, Ending, Observation, Task


class Environment(Protocol):
    """Serves one episode. Whatever it raises is a fault, so a bad action must not raise."""

    async def observe(self) -> Observation: ...

    async def act(self, action: Action) -> bool:
        """Carry out the action, and tell whether that ended the episode."""

    async def score(self, ending: Ending) -> float: ...


class EnvProvider(ABC):
    """Hands out environments. A subclass is a valid `package.module:factory`."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.slots = LeasePool(config.env.max_concurrent)
        """An episode holds one while its environment is open. Resize it to follow a quota."""

    def tasks(self) -> list[Task]:
        """Called once, before anything starts. Raise `ConfigError` for bad input."""
        return [Task(name) for name in read_task_names(self.config)]

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Hold what episodes share, such as a browser. It is restarted if it ends."""
        task_status.started()
        await anyio.sleep_forever()

    async def check(self) -> None:  # noqa: B027 - optional
        """Raise while no episode can run. This tells an outage from a broken task."""

    @abstractmethod
    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Environment]:
        """Equal seeds must give the same instance of the task."""
