"""Plays an episode with the user's own agent, and decides how it ended."""

import inspect
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskStatus

from dart._support.rewards import Score
from dart.actors import Child
from dart.config import Config, load_kind
from dart.gateway._calls import EpisodeCalls
from dart.gateway._faults import AgentFault, AgentHung, AgentKilled, NoModelCall, NoReward
from dart.gateway._function import Function
from dart.gateway._keys import KeyVariables, new_key
from dart.gateway._own_reward import is_only_an_answer, is_reward_optional, read_own_reward
from dart.gateway._runner import AgentRunner
from dart.gateway._server import GatewayServer
from dart.gateway._table_player import TablePlayer
from dart.gateway.rewards._scorer import Scorer
from dart.records import Ending, Observation
from dart.rollout import RolloutContext
from dart.store import RunFolder

_TICKS_PER_TIMEOUT = 50


class GatewayPlayer(TablePlayer):
    """Gives the user's agent a task and an endpoint, and records its model calls as steps."""

    def __init__(self, config: Config) -> None:
        self._runner = _create_runner(config)
        self._has_given_a_reward = False
        super().__init__(config)
        self._server = GatewayServer(config.policy.model)
        self._key_variables = KeyVariables()

    def __str__(self) -> str:
        return str(self._runner)

    async def play(self, rollout: RolloutContext) -> None:
        """Run the agent to its end, and score the episode unless a model call failed."""
        key = new_key()
        calls = EpisodeCalls(rollout, RunFolder(self.config.run.dir), self._warn_once)
        rollout.mark("opened")
        result, fault = await self._run_agent(rollout, calls, key)
        try:
            calls.raise_failure(fault)
            rollout.mark("scoring")
            fault = fault or self._fault_in(rollout, result)
            if fault:
                spent = Score(self.config.agent.spent_reward)
                rollout.score(await self._excuse(calls, fault), spent)
                return
            if self._scorer:
                score = await self._score_answer(self._scorer, rollout, result, key)
            else:
                score = self._own_score(calls, result)
        except AgentFault as failure:
            failure.args = ("\n".join([str(failure), *rollout.output]),)
            raise
        rollout.score(calls.spent_budget or "finished", score)

    async def _run_agent(
        self, rollout: RolloutContext, calls: EpisodeCalls, key: str
    ) -> tuple[Any, AgentFault | None]:
        """Return what the agent gave, or how it failed."""
        result = None
        fault: AgentFault | None = None

        async def end_on_failure() -> None:
            await calls.failed.wait()
            tasks.cancel_scope.cancel()

        async def end_on_hang() -> None:
            nonlocal fault
            await self._until_hung(calls)
            fault = AgentHung(
                f"the agent went {self.config.agent.timeout:g} s without a model call or an end. "
                "If its tools need longer, raise agent.timeout."
            )
            tasks.cancel_scope.cancel()

        await self._key_variables.wait_until_free()
        async with self._server.admit(calls, key) as endpoint, anyio.create_task_group() as tasks:
            tasks.start_soon(end_on_failure)
            tasks.start_soon(end_on_hang)
            try:
                result = await self._runner.run(rollout.task.data, endpoint, rollout.output)
            except AgentFault as caught:
                fault = fault or caught
            tasks.cancel_scope.cancel()
        await anyio.lowlevel.checkpoint()  # a bare `except` may have swallowed the run's stop
        return result, fault

    async def _until_hung(self, calls: EpisodeCalls) -> None:
        """It counts ticks and not seconds, so that time at a breakpoint is only one tick."""
        idle_ticks = 0
        answers_seen = 0
        while idle_ticks < _TICKS_PER_TIMEOUT:
            await anyio.sleep(self.config.agent.timeout / _TICKS_PER_TIMEOUT)
            if calls.is_waiting() or calls.answered > answers_seen:
                idle_ticks = 0
            else:
                idle_ticks += 1
            answers_seen = calls.answered

    def _fault_in(self, rollout: RolloutContext, result: Any) -> AgentFault | None:
        """Why the result of an agent that ended well cannot be scored, if it cannot."""
        if not rollout.episode.steps:
            return NoModelCall(
                "the agent made no model call that counts as a step. Its client must take the "
                "address and the key that it is given, as OPENAI_BASE_URL and OPENAI_API_KEY, as "
                "ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY, or as `endpoint`."
            )
        if self._scorer and result is None:
            return NoReward(
                'the agent gave no answer, but None. Give "" if the model has no answer.'
            )
        if self._scorer or self._goes_without_reward(result):
            return None
        try:
            read_own_reward(result)
        except NoReward as fault:
            return fault
        return None

    def _goes_without_reward(self, result: Any) -> bool:
        """Where the agent's own score counts, a missing one may be its grader's failure."""
        if not (is_reward_optional(self.config) and is_only_an_answer(result)):
            return False
        judge = self.config.judge
        if judge and not judge.score_weight:
            return True
        return result is not None and not self._has_given_a_reward

    def _own_score(self, calls: EpisodeCalls, result: Any) -> Score:
        if not self._goes_without_reward(result):
            score = read_own_reward(result)
            self._has_given_a_reward = True
            return score
        if calls.spent_budget:
            return Score(self.config.agent.spent_reward)
        return self._no_score()

    async def _excuse(self, calls: EpisodeCalls, fault: AgentFault) -> Ending:
        """Return the budget whose end explains the agent's failure, or raise that failure."""
        ending = calls.spent_budget
        if not ending and calls.last_was_cut and not isinstance(fault, AgentHung):
            ending = "max_tokens"
        if not ending or isinstance(fault, AgentKilled):
            raise fault
        await self.check()  # it may have hung on tools that were gone
        if ending == "max_tokens":
            self._warn_once(
                "The agent failed after a reply that was cut at the token limit. Such episodes "
                "earn agent.spent_reward. If they are many, raise policy.max_tokens or its own.",
                example=f" The first time, {fault}",
            )
        return ending

    async def _score_answer(
        self, scorer: Scorer, rollout: RolloutContext, answer: Any, key: str
    ) -> Score:
        """While `agent.reward` runs, the episode's key serves calls that are no steps."""
        folder = RunFolder(self.config.run.dir)
        calls = EpisodeCalls(rollout, folder, self._warn_once, for_reward=True)
        try:
            async with self._key_variables.lend_to_reward(key), self._server.admit(calls, key):
                score = await scorer.score(rollout.task.data, answer)
        except Exception:
            if calls.failed.is_set():  # that is the cause of what the reward raised
                calls.raise_failure(None)
            raise
        calls.raise_failure(None)
        return score

    def services(self) -> list[Child]:
        """Return the gateway's server, and what the agent needs beside it."""

        def warn(message: str) -> None:
            self._log.warning("stall", message=message)

        return [*super().services(), *self._runner.services(warn)]

    async def _serve(self, task_status: TaskStatus[None]) -> None:
        if not self._slots.statistics().in_use:
            self._runner.clear()
        await self._server.serve(task_status=task_status)

    async def check(self) -> None:
        """Raise while the server, the agent's set-up or the reward's process is down."""
        self._server.check()
        self._runner.check()
        await super().check()

    async def example_observation(self) -> Observation:
        """Return the longest row, which stands in for prompts that only the agent knows."""
        return Observation(max((str(task.data) for task in self._tasks), key=len))


def _create_runner(config: Config) -> AgentRunner:
    code = load_kind(config, "agent")
    is_runner = inspect.isclass(code) and issubclass(code, AgentRunner)
    if is_runner:
        runner: AgentRunner = code(config)
        return runner
    return Function(config, code)
