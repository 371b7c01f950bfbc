"""Decides where `agent.reward` runs, and calls it there."""

import copy
import inspect
import os
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import msgspec
from anyio.abc import TaskStatus

from dart._support.rewards import Score, read_score
from dart.actors import Child, Fault, RemoteError, boundary, deadline, headline
from dart.actors._errors import masked, masked_error
from dart.config import Config, ConfigError, place_of
from dart.gateway.rewards._importing import import_reward
from dart.gateway.rewards._messages import Call, Setup, find_unplain
from dart.gateway.rewards._pool import WorkerPool, open_pool
from dart.gateway.rewards._signature import RewardSignature
from dart.gateway.rewards._state import KeepsState, require_same, state_of
from dart.gateway.rewards._threads import run_on_thread
from dart.store import RunFolder


class Scorer:
    """The user's reward. With `auto`, it moves to dart's process once it shows that it must."""

    def __init__(self, config: Config, tell: Callable[[str], None]) -> None:
        self._config = config
        self._tell = tell
        self._reference = config.agent.reward
        self._importable, self._reward = import_reward(config)
        self._module = self._importable.partition(":")[0]
        self.signature = RewardSignature(config, self._reward)
        self._is_auto = config.agent.reward_process == "auto"
        self._uses_workers = self._starts_in_workers()
        self._pool: WorkerPool | None = None
        """None while the template process is not running."""
        self._workers_state: dict[str, str] = {}
        self._has_told = False

    def __str__(self) -> str:
        place = "worker processes" if self._uses_workers else "dart's process"
        form = ", with verl's parameters," if self.signature.is_verls else ""
        return f"{self._reference}{form} scores in {place}"

    def services(self) -> list[Child]:
        """Return the process that starts the workers, if there are to be any."""
        return [Child("reward", self._serve)] if self._uses_workers else []

    def check(self) -> None:
        """Raise while the workers are needed, and none can be started."""
        if self._uses_workers:
            self._running_pool()

    async def score(self, task: dict[str, Any], answer: Any) -> Score:
        """Return the reward for an answer to a task's row, or raise a fault."""
        with boundary("reward"):
            if self._uses_workers and self._can_send(task, answer):
                try:
                    return await self._score_in_worker(task, answer)
                except KeepsState as reason:
                    self._leave_workers(str(reason))
            return await self._score_here(task, answer)

    async def _score_in_worker(self, task: dict[str, Any], answer: Any) -> Score:
        pool = self._running_pool()
        state = {}
        if self._is_auto:
            state = state_of(self._reward, self._module)
            require_same(self._workers_state, state, "has changed since it was imported")
        arguments, keywords = self.signature.arguments(task, answer)
        call = Call(arguments, keywords, dict(os.environ), os.getcwd(), state)  # noqa: PTH109
        result = await pool.call(call, self._config.env.timeout)
        if result.why_not:
            raise KeepsState(result.why_not)
        print(masked(result.stdout), end="")
        print(masked(result.stderr), end="", file=sys.stderr)
        if result.error:
            raise RemoteError(masked_error(result.error))
        return msgspec.convert(result.score, Score)

    async def _score_here(self, task: dict[str, Any], answer: Any) -> Score:
        timeout = self._config.env.timeout
        arguments, keywords = self.signature.arguments(copy.deepcopy(task), answer)
        with deadline(timeout, self._reference):
            given = await run_on_thread(partial(self._reward, *arguments, **keywords), timeout)
            if inspect.isawaitable(given):
                given = await given
            await anyio.lowlevel.checkpoint()  # it may have swallowed its deadline
        return read_score(given)

    async def _serve(self, *, task_status: TaskStatus[None]) -> None:
        is_started = False
        try:
            if self._is_auto:
                self._require_importable_state()
            setup = Setup(self._importable, list(map(str, sys.path)), sys.argv, not self._is_auto)
            log = RunFolder(self._config.run.dir).logs / "reward.log"
            async with open_pool(setup, log, self._config.agent.timeout) as (pool, imported):
                if imported.error:
                    raise Fault(f"a second import gave {masked(headline(imported.error))}")
                self._workers_state = imported.state
                self._pool = pool
                is_started = True
                task_status.started()
                raise await pool.template.exit_fault()
        except Fault as fault:
            if is_started or not self._is_auto:
                raise
            self._leave_workers(str(fault))
        finally:
            self._pool = None
        task_status.started()
        await anyio.sleep_forever()

    def _require_importable_state(self) -> None:
        if self._module == "__main__":
            raise KeepsState("it is defined in the running program")
        state_of(self._reward, self._module)

    def _starts_in_workers(self) -> bool:
        if self._is_auto:
            candidates = (self._reward, type(self._reward).__call__)
            return not any(map(inspect.iscoroutinefunction, candidates))
        if self._config.agent.reward_process == "dart":
            return False
        if self._module == "__main__":
            raise ConfigError(
                f"{place_of(self._config, 'agent.reward_process')} is worker, but a worker cannot "
                f"import {self._reference}. Move the reward into a module of its own."
            )
        return True

    def _can_send(self, task: dict[str, Any], answer: Any) -> bool:
        sent = {"answer": answer, "task": task, "table agent.options": self.signature.options}
        for name, value in sent.items():
            unplain = find_unplain(value)
            if unplain is None:
                continue
            reason = f"the {name} holds a {unplain.__name__}, which is not plain JSON data"
            if not self._is_auto:
                advice = 'Convert it, or set agent.reward_process = "dart".'
                raise Fault(f"{reason}, so no worker can get it. {advice}", retryable=False)
            self._tell_once(reason)
            return False
        return True

    def _running_pool(self) -> WorkerPool:
        if self._pool is None or not self._pool.has_template():
            raise Fault("the process that starts the reward's workers is gone", boundary="reward")
        return self._pool

    def _leave_workers(self, reason: str) -> None:
        self._uses_workers = False
        self._tell_once(reason)

    def _tell_once(self, reason: str) -> None:
        if not self._has_told:
            self._has_told = True
            self._tell(
                f"{self._reference} runs in dart's own process, since {reason}. A deadline cannot "
                'always stop it there. Set agent.reward_process to "worker" or "dart" to choose.'
            )
