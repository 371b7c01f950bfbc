"""What the rest of dart asks of an environment."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Protocol

import anyio
from anyio.abc import TaskStatus

from dart._support.services import running
from dart.actors import Child, LeasePool, deadline
from dart.config import Config, needs_of
from dart.records import Action, Ending, Observation, Task
from dart.tasks import read_task_names, table_tasks


class Environment(Protocol):
    """The world that one episode is played in. `EnvProvider.open` makes it.

    Whatever it raises is a fault and never a reward, so a bad action must not make it raise.

    It may have an attribute `solution`: a list of actions, one for each step, that earn a success.
    A click there may have an element's label as its `text`, in place of a point.
    """

    async def observe(self) -> Observation:
        """Return what the agent sees now."""

    async def act(self, action: Action) -> bool:
        """Carry out the action, and tell whether that ended the episode."""

    async def score(self, ending: Ending) -> float | Mapping[str, object]:
        """Return the episode's reward, or a dict with `reward` and its named components.

        `ending` says why the episode ended.
        """


class Shell(Protocol):
    """What an environment that declares `Needs.shell` has as well."""

    async def run_shell(self, command: str) -> str:
        """Run the model's command, and return what it printed. Its failing must not raise."""


@dataclass(frozen=True)
class Check:
    """A named check of something that an environment needs, which `dart doctor` runs."""

    name: str
    run: Callable[[], Awaitable[str]]
    """An async function that returns what it found, or raises an error that gives the fix."""


class EnvProvider(ABC):
    """Opens an environment for each episode, and holds what the environments share.

    Name a subclass as `env.kind = "module:Class"`. It only has to define `open`.
    """

    def __init__(self, config: Config) -> None:
        import structlog  # slow to load, and `load_config` imports this module

        self.config = config
        """The run's config. Your own settings are in `config.env.options`."""
        self.slots = LeasePool(config.env.max_concurrent)
        """The environment slots. An episode holds one while its environment is open. Resize the
        pool to follow a quota."""
        self.start_timeout = config.env.timeout
        """Seconds that `open` may take."""
        self.log = structlog.wrap_logger(structlog.ReturnLogger())
        """A structlog logger, which writes to the run's log once the run starts. An entry's
        `message` is also shown to the user."""
        self.table_notes: list[str] = []
        """Notes on what was left out of the task table, which dart shows once the log is open."""

    @abstractmethod
    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Environment]:
        """Start one episode's environment. Equal seeds must give the same instance of the task."""

    def tasks(self) -> list[Task]:
        """Load the tasks, before anything starts. Raise `ConfigError` for bad input.

        Give a task `varies=True` if each seed makes another instance of it.
        """
        if needs_of(self.config).task_table:
            self.table_notes.clear()
            return table_tasks(self.config, self.table_notes.append)
        return [Task(name, domain=name.rpartition("/")[0]) for name in read_task_names(self.config)]

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Hold what episodes share, such as a browser. It is restarted if it ends."""
        task_status.started()
        await anyio.sleep_forever()

    def services(self) -> list[Child]:
        """Return the parts to supervise. Override it in place of `serve`, to restart them apart."""
        return [Child("environment", self.serve)]

    async def check(self) -> None:
        """Raise if no episode can run right now.

        dart calls it after a fault, to tell an outage from a broken task.
        """
        return

    def quick_checks(self) -> list[Check]:
        """Return the checks for `dart doctor` and the start of every run. They must be cheap."""
        return []

    def slow_checks(self) -> list[Check]:
        """Return the checks for `dart doctor` alone. By default, it opens the first task."""
        return [Check("env", self._open_one)]

    async def prepare(self) -> None:
        """Install and download what the tasks need. `dart prepare` calls it."""
        return

    async def example_observation(self) -> Observation:
        """Return an observation for `dart doctor --train`. By default, it opens the first task."""
        _, observation = await _observe_first_task(self)
        return observation

    async def _open_one(self) -> str:
        task, observation = await _observe_first_task(self)
        return f"opened {task.id}: {observation.instruction}"


async def _observe_first_task(provider: EnvProvider) -> tuple[Task, Observation]:
    task = next(task for task in provider.tasks() if not task.unsupported)
    async with running(provider.services()):
        with deadline(provider.config.env.timeout, f"opening {task.id}"):
            async with provider.open(task, 0) as environment:
                observation = await environment.observe()
    return task, observation
