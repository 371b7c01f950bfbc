"""An agent that is an async function, run on dart's own event loop."""

import copy
import inspect
import json
import math
from contextlib import nullcontext
from typing import Any

import anyio
from anyio.abc import TaskStatus

from dart.actors import Fault, RemoteError, describe, headline
from dart.config import Config, ConfigError, load_code, place_of
from dart.gateway._faults import AgentCrashed
from dart.gateway._protocols import AgentFunction, Endpoint


class Function:
    """The setting names the function, or an async context manager that yields it."""

    def __init__(self, config: Config) -> None:
        self._name, self._place = config.agent.kind, place_of(config, "agent.kind")
        self._code = load_code(config, "agent.kind")
        self._has_set_up = inspect.isasyncgenfunction(getattr(self._code, "__wrapped__", None))
        self._play: AgentFunction | None = None
        if not self._has_set_up:
            self._require_agent(self._code)

    def __str__(self) -> str:
        return f"{self._name}, in dart's process"

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        async with self._code() if self._has_set_up else nullcontext(self._code) as play:
            self._require_agent(play)
            try:
                self._play = play
                task_status.started()
                await anyio.sleep_forever()
            finally:
                self._play = None

    def check(self) -> AgentFunction:
        if self._play is None:
            raise Fault(f"the set-up of {self._name} is not running", boundary="agent")
        return self._play

    async def run(self, task: dict[str, Any], endpoint: Endpoint, output: list[str]) -> Any:
        play = self.check()
        try:
            result = await play(copy.deepcopy(task), endpoint)
        except (Exception, SystemExit) as exception:  # noqa: BLE001 - raised again as a fault
            error = json.loads(json.dumps(describe(exception)).replace(endpoint.api_key, "***"))
            raise AgentCrashed(f"the agent raised {headline(error)}") from RemoteError(error)
        finally:
            # However it ended, even out of calls, its tools' absence may be why.
            if self._play is not play and anyio.current_effective_deadline() != -math.inf:
                raise Fault(
                    f"the set-up of {self._name} ended during the episode", boundary="agent"
                )
        return result

    def _require_agent(self, found: Any) -> None:
        call = type(found).__call__
        if not any(map(inspect.iscoroutinefunction, (found, inspect.unwrap(found), call))):
            raise ConfigError(
                f"{self._place} gives no async function. Write `async def agent(task, endpoint)`, "
                'use kind = "command" for a program that blocks, or set env.kind for a dart.Agent.'
            )
        try:
            inspect.signature(found).bind({}, None)
        except TypeError:
            raise ConfigError(
                f"{self._place} gives a function that does not take (task, endpoint). Change it."
            ) from None
