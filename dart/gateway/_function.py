"""An agent that is an async function, run on dart's own event loop."""

import copy
import inspect
import json
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus

from dart.actors import Child, Fault, RemoteError, describe, headline
from dart.config import Config, ConfigError, place_of
from dart.gateway._faults import AgentCrashed
from dart.gateway._protocols import AgentFunction, Endpoint
from dart.gateway._runner import AgentRunner
from dart.gateway._stalls import watch_for_stalls


class Function(AgentRunner):
    """Calls `code`: the agent itself, or its set-up, an async context manager that yields it.

    Whichever it is gets `agent.options` as keyword arguments.
    """

    def __init__(self, config: Config, code: Callable[..., Any]) -> None:
        self._config = config
        self._name = config.agent.kind
        self._code = code
        self._options = config.agent.options
        self._has_set_up = inspect.isasyncgenfunction(getattr(code, "__wrapped__", None))
        self._agent: AgentFunction | None = None
        """None while the set-up is not running."""
        if self._has_set_up:
            self._require_options_taken()
            self._require_set_up_signature()
        else:
            self._require_async(code)
            self._require_options_taken()
            self._require_signature(code, self._options)

    def __str__(self) -> str:
        return f"{self._name}, in dart's process"

    def services(self, warn: Callable[[str], None]) -> list[Child]:
        """Return the set-up, and the watch for an agent that blocks the event loop."""
        return [Child("agent", self._serve), Child("stalls", partial(watch_for_stalls, warn))]

    def check(self) -> None:
        """Raise while the set-up is not running."""
        self._running_agent()

    async def run(self, task: dict[str, Any], endpoint: Endpoint, output: list[str]) -> Any:
        """Call the agent with a copy of the task. What it raises becomes `AgentCrashed`."""
        agent = self._running_agent()
        try:
            return await agent(copy.deepcopy(task), endpoint)
        except (Exception, SystemExit) as exception:  # noqa: BLE001 - raised again as a fault
            masked = json.dumps(describe(exception)).replace(endpoint.api_key, "***")
            error = json.loads(masked)
            raise AgentCrashed(f"the agent raised {headline(error)}") from RemoteError(error)
        finally:
            # However it ended, even out of calls, its tools' absence may be why.
            is_cancelled = anyio.current_effective_deadline() == -math.inf
            if self._agent is not agent and not is_cancelled:
                raise Fault(
                    f"the set-up of {self._name} ended during the episode", boundary="agent"
                )

    async def _serve(self, *, task_status: TaskStatus[None]) -> None:
        async with self._set_up() as agent:
            if self._has_set_up:
                self._require_async(agent)
                self._require_signature(agent, {})
            try:
                self._agent = agent
                task_status.started()
                await anyio.sleep_forever()
            finally:
                self._agent = None

    def _set_up(self) -> AbstractAsyncContextManager[Any]:
        code = partial(self._code, **self._options)
        return code() if self._has_set_up else nullcontext(code)

    def _running_agent(self) -> AgentFunction:
        if self._agent is None:
            raise Fault(f"the set-up of {self._name} is not running", boundary="agent")
        return self._agent

    def _require_async(self, agent: Any) -> None:
        candidates = (agent, inspect.unwrap(agent), type(agent).__call__)
        if not any(map(inspect.iscoroutinefunction, candidates)):
            raise ConfigError(
                f"{place_of(self._config, 'agent.kind')} gives no async function. Write "
                '`async def agent(task, endpoint)`, use kind = "command" for a program that '
                "blocks, or set env.kind for a dart.Agent."
            )

    def _require_signature(self, agent: Any, options: dict[str, Any]) -> None:
        try:
            inspect.signature(agent).bind({}, None, **options)
        except TypeError as error:
            raise ConfigError(
                f"{place_of(self._config, 'agent.kind')} gives a function that does not take "
                f"(task, endpoint) and the keys of agent.options: {error}. Change it."
            ) from None

    def _require_set_up_signature(self) -> None:
        try:
            inspect.signature(self._code).bind(**self._options)
        except TypeError as error:
            raise ConfigError(
                f"{place_of(self._config, 'agent.options')} does not fit {self._name}: {error}. "
                "Add it there."
            ) from None

    def _require_options_taken(self) -> None:
        for name in self._options:
            try:
                inspect.signature(self._code).bind_partial(**{name: None})
            except TypeError:
                raise ConfigError(
                    f"{place_of(self._config, 'agent.options')} has {name!r}, which {self._name} "
                    "does not take. Give the function a parameter of that name, or remove it."
                ) from None
