"""Plays an episode with the user's own agent, and decides how it ended."""

import copy
import inspect
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskStatus

from dart.actors import Child, boundary, deadline
from dart.agents import RolloutContext, finite, require_number
from dart.config import Config, load_code
from dart.envs import Check, Provider
from dart.gateway._calls import Calls
from dart.gateway._command import Command
from dart.gateway._faults import AgentFault, AgentHung, NoModelCall, NoReward
from dart.gateway._function import Function
from dart.gateway._gateway import Gateway
from dart.gateway._protocols import Reward
from dart.gateway._stalls import watch_for_stalls
from dart.records import Task
from dart.store import RunFolder
from dart.tasks import table_tasks

_TICKS = 50


class GatewayPlayer(Provider):
    boundary = "agent"

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._form = Command(config) if config.agent.kind == "command" else Function(config)
        self._reward: Reward | None = None
        if config.agent.reward:
            self._reward = load_code(config, "agent.reward")
        self._gateway = Gateway(config.policy.model)
        self._notes: list[str] = []
        self._tasks = table_tasks(config, self._notes.append)
        self._warned: set[str] = set()

    def tasks(self) -> list[Task]:
        return self._tasks

    def services(self) -> list[Child]:
        gateway = Child("gateway", self._serve_gateway)
        if isinstance(self._form, Command):
            return [gateway]
        stalls = partial(watch_for_stalls, lambda text: self.log.warning("stall", message=text))
        return [gateway, Child("agent", self._form.serve), Child("stalls", stalls)]

    async def check(self) -> None:
        self._gateway.check()
        if isinstance(self._form, Function):
            self._form.check()

    def slow_checks(self) -> list[Check]:
        return [Check("agent", self._describe)]

    async def play(self, rollout: RolloutContext) -> None:
        calls = Calls(rollout, RunFolder(self.config.run.dir), self._warn_unenforced)
        rollout.mark("opened")
        result, fault = await self._run(rollout, calls)
        try:
            calls.raise_failure(fault)
            rollout.mark("scoring")
            reward = await self._settle(rollout, calls, result, fault)
        except AgentFault as failure:
            failure.args = ("\n".join([str(failure), *rollout.output]),)
            raise
        rollout.score(calls.spent or "finished", reward)

    async def _settle(
        self, rollout: RolloutContext, calls: Calls, result: Any, fault: AgentFault | None
    ) -> float:
        try:
            if fault:
                raise fault
            if not rollout.episode.steps:
                raise NoModelCall(
                    "the agent made no model call. Its client must take the address and the key "
                    "that it is given, as OPENAI_BASE_URL and OPENAI_API_KEY or as `endpoint`."
                )
            return await self._score(rollout.task, result)
        except AgentFault:
            if not calls.spent:
                raise
            await self.check()  # it may have hung on tools that were gone
            return self.config.agent.spent_reward

    async def _run(self, rollout: RolloutContext, calls: Calls) -> tuple[Any, AgentFault | None]:
        """What the agent gave, or how it failed."""
        result = None
        fault: AgentFault | None = None

        async def end_on_failure() -> None:
            await calls.failed.wait()
            tasks.cancel_scope.cancel()

        async def end_on_hang() -> None:
            nonlocal fault
            await self._until_hung(rollout, calls)
            fault = AgentHung(
                f"the agent went {self.config.agent.timeout:g} s without a model call or an end. "
                "If its tools need longer, raise agent.timeout."
            )
            tasks.cancel_scope.cancel()

        async with self._gateway.admit(calls) as endpoint, anyio.create_task_group() as tasks:
            tasks.start_soon(end_on_failure)
            tasks.start_soon(end_on_hang)
            try:
                result = await self._form.run(rollout.task.data, endpoint, rollout.output)
            except AgentFault as caught:
                fault = fault or caught
            tasks.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint()  # a bare `except` may have swallowed the run's stop
        return result, fault

    async def _until_hung(self, rollout: RolloutContext, calls: Calls) -> None:
        """It counts ticks, so that time at a breakpoint is no more than one of them."""
        idle, steps = 0, 0
        while idle < _TICKS:
            await anyio.sleep(self.config.agent.timeout / _TICKS)
            active = calls.is_waiting() or steps < len(rollout.episode.steps)
            idle, steps = 0 if active else idle + 1, len(rollout.episode.steps)

    async def _score(self, task: Task, result: Any) -> float:
        if result is None:
            wanted, advice = ("answer", '""') if self._reward else ("reward", "a low one")
            raise NoReward(
                f"the agent gave no {wanted}, but None. Give {advice} if the model has no answer."
            )
        if self._reward is None:
            if (reward := finite(result)) is None:
                raise NoReward(f"the agent's reward is {result!r:.200}, not a finite number.")
            return reward
        score = partial(self._reward, copy.deepcopy(task.data), result)
        with boundary("reward"), deadline(self.config.env.timeout, self.config.agent.reward):
            given = await anyio.to_thread.run_sync(score, abandon_on_cancel=True)
            given = await given if inspect.isawaitable(given) else given
            await anyio.lowlevel.checkpoint()  # it may have swallowed its deadline
            return require_number(given)

    async def _serve_gateway(self, *, task_status: TaskStatus[None]) -> None:
        while self._notes:
            self.log.info("table", message=self._notes.pop(0))
        if isinstance(self._form, Command) and not self.slots.statistics().in_use:
            self._form.clear()
        await self._gateway.serve(task_status=task_status)

    def _warn_unenforced(self, name: str) -> None:
        if name not in self._warned:
            self._warned.add(name)
            message = (
                f"The agent's {name} is put to the model in words, and not enforced, since "
                "training needs replies that were sampled freely."
            )
            self.log.warning("unenforced", message=message)

    async def _describe(self) -> str:
        notes, self._notes = self._notes, []
        with deadline(self.config.agent.timeout, "the agent's set-up"):
            async with anyio.create_task_group() as tasks:
                for child in self.services():
                    await tasks.start(child.run)
                tasks.cancel_scope.cancel()
        return " ".join([f"{self._form}.", *notes, f"To play: dart try {self.config.origin.file}"])
