"""The coordinator's side: workers that are kept between episodes, and each episode's rewards."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path

import anyio
from anyio.abc import TaskGroup, TaskStatus

from dart.actors import Fault, Worker, open_worker
from dart.config import Config, folder_of
from dart.envs._base import Check, Environment, EnvProvider
from dart.envs._options import read_options
from dart.envs.gymnasium._requests import Options, Outcome, Request, Reset, Step
from dart.records import Action, Ending, Observation, Task
from dart.tasks import read_task_names

_MODULE = "dart.envs.gymnasium._worker"


@dataclass(eq=False)
class _Slot:
    worker: Worker[Request]
    retired: anyio.Event = field(default_factory=anyio.Event)


class Gymnasium(EnvProvider):
    """Gives each episode a worker to itself. One that has failed or hung is replaced."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._options = read_options(config, Options)
        self._screenshots = config.uses_screenshots
        self._idle: list[_Slot] = []
        self._workers: TaskGroup | None = None

    def tasks(self) -> list[Task]:
        return [Task(name, domain=name, varies=True) for name in read_task_names(self.config)]

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        async with anyio.create_task_group() as workers:
            self._workers = workers
            try:
                task_status.started()
                await anyio.sleep_forever()
            finally:
                self._workers = None

    def quick_checks(self) -> list[Check]:
        return [Check("env", self._make_each)]

    def slow_checks(self) -> list[Check]:
        return []

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        if self._workers is None:
            raise Fault("the environment's workers are not running", boundary="environment")
        slot: _Slot = self._idle.pop() if self._idle else await self._workers.start(self._keep)
        try:
            first = await self._reset(slot.worker, task, seed)
            yield _Episode(slot.worker, first, self._options, self.config.env.timeout)
        except BaseException:
            slot.retired.set()
            raise
        self._idle.append(slot)

    async def _keep(self, *, task_status: TaskStatus[_Slot]) -> None:
        slot = None
        try:
            async with open_worker("gymnasium", _MODULE, log=self._log_file) as worker:
                slot = _Slot(worker)
                task_status.started(slot)
                await slot.retired.wait()
        except Exception:  # its episode has been told how it died
            if slot is None:
                raise
        finally:
            self._idle = [other for other in self._idle if other is not slot]

    async def _make_each(self) -> str:
        """A wrong id or a space that cannot be played stops the run before it starts."""
        tasks = self.tasks()
        async with open_worker("gymnasium", _MODULE, log=self._log_file) as worker:
            for task in tasks:
                first = await self._reset(worker, task, 0)
        return f"made {len(tasks)} environments; the last says: {first.instruction}"

    async def _reset(self, worker: Worker[Request], task: Task, seed: int) -> Observation:
        folder = str(folder_of(self.config))
        request = Reset(task.id, seed % 2**32, self._options, self._screenshots, folder)
        return (await worker.call(request, Outcome, timeout=self.config.env.timeout)).observation

    @property
    def _log_file(self) -> Path:
        return self.config.run.dir / "logs" / "gymnasium.log"


class _Episode:
    """Each observation begins one step of the agent's, whose actions' rewards add up."""

    def __init__(
        self, worker: Worker[Request], first: Observation, options: Options, timeout: float
    ) -> None:
        self._worker = worker
        self._latest = first
        self._invalid_reward = options.invalid_reward
        self._timeout = timeout
        self._rewards: list[list[float]] = []
        self._truncated = False

    async def observe(self) -> Observation:
        self._rewards.append([])
        return self._latest

    async def act(self, action: Action) -> bool:
        text = self._text_of(action)
        if text is None:
            return False
        request = Step(text.encode(errors="replace").decode())
        outcome = await self._worker.call(request, Outcome, timeout=self._timeout)
        if outcome.is_valid:
            self._rewards[-1].append(outcome.reward)
        self._latest = outcome.observation
        self._truncated = outcome.truncated and not outcome.terminated
        return outcome.terminated or outcome.truncated

    async def score(self, ending: Ending) -> dict[str, object]:
        steps = self._rewards[:-1] if ending == "context_full" else self._rewards
        step_rewards = [sum(rewards) if rewards else self._invalid_reward for rewards in steps]
        return {
            "reward": sum(step_rewards),
            "step_rewards": step_rewards,
            "truncated": self._truncated or ending in ("max_steps", "context_full"),
            "invalid_actions": steps.count([]),
        }

    def _text_of(self, action: Action) -> str | None:
        if action.kind in ("type", "answer"):
            return action.text
        if action.kind in ("hotkey", "press") and len(action.keys) == 1:
            return action.keys[0] if self._latest.elements else None
        for element in self._latest.elements if action.kind == "click" else ():
            if (element.x, element.y) == (action.x, action.y):
                return element.label
        return None
