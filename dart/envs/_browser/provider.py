"""The coordinator's side of a browser process."""

import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from dart._support.runtime import runtime
from dart.actors import Fault, LeasePool, RemoteError, Worker, open_worker, watchdog
from dart.config import Config, require_extra
from dart.envs._base import EnvProvider
from dart.envs._browser.find import find_browser
from dart.envs._browser.requests import Act, Close, Launch, Observe, Open, Ping, Score
from dart.records import Action, Ending, Observation

_LAUNCH_TIMEOUT = 120
_SHORT_TIMEOUT = 10
_CLOSE_TIMEOUT = 1


class Tab:
    """The `Environment` of one episode in the browser."""

    def __init__(self, worker: Worker[Any], number: int, config: Config, screenshots: bool) -> None:
        self.marks = {"booting": runtime().now()}
        self.solution: Sequence[Action] = ()
        self._worker = worker
        self._number = number
        self._settings = config.env
        self._screenshots = screenshots

    async def observe(self) -> Observation:
        request = Observe(self._number, screenshot=self._screenshots)
        return await self._worker.call(request, Observation, timeout=self._settings.timeout)

    async def act(self, action: Action) -> bool:
        if action.seconds:  # the policy's choice of a wait must not cause a fault
            action = replace(action, seconds=min(action.seconds, self._settings.timeout / 2))
        request = Act(self._number, action, self._settings.settle_after_action)
        return await self._worker.call(request, bool, timeout=self._settings.timeout)

    async def score(self, ending: Ending) -> float | dict[str, Any]:
        request = Score(self._number)
        reward = await self._worker.call(request, object, timeout=self._settings.timeout)
        assert isinstance(reward, int | float | dict)
        return reward


class BrowserProvider(EnvProvider):
    """Gives each episode a tab of one shared browser, which the child process `module` drives."""

    def __init__(self, config: Config, module: str) -> None:
        super().__init__(config)
        require_extra("browser")
        self._module = module
        self._executable = find_browser(config)
        self._starting = LeasePool(config.env.max_starting)
        self._tabs = itertools.count()
        self._screenshots = config.uses_screenshots
        self._worker: Worker[Any] | None = None

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        log = self.config.run.dir / "logs" / "browser.log"
        async with open_worker("browser", self._module, log=log) as worker:
            await worker.call(Launch(self._executable), bool, timeout=_LAUNCH_TIMEOUT)
            self._worker = worker
            try:
                task_status.started()
                await watchdog("the browser", self._ping, interval=_SHORT_TIMEOUT / 2, misses=3)
            finally:
                self._worker = None

    async def check(self) -> None:
        await self._ping()

    @asynccontextmanager
    async def open_tab(self, request_for: Callable[[int], Open]) -> AsyncIterator[Tab]:
        """Start an episode, with the request that `request_for` makes for its tab's number."""
        worker = self._running_worker()
        number = next(self._tabs)
        try:
            async with self._starting.lease():
                tab = Tab(worker, number, self.config, self._screenshots)
                timeout = self.config.env.timeout
                tab.solution = await worker.call(request_for(number), list[Action], timeout=timeout)
            yield tab
        finally:
            # A slow close goes on without us, and `check` reports a browser that is hung.
            with anyio.CancelScope(shield=True), suppress(Fault, RemoteError):
                await worker.call(Close(number), bool, timeout=_CLOSE_TIMEOUT)

    async def _ping(self) -> None:
        await self._running_worker().call(Ping(), bool, timeout=_SHORT_TIMEOUT)

    def _running_worker(self) -> Worker[Any]:
        if self._worker is None:
            raise Fault("the browser is not running", boundary="environment")
        return self._worker
