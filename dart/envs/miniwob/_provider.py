"""The coordinator's side of the browser process."""

import itertools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from dart._support.runtime import runtime
from dart.actors import Fault, LeasePool, RemoteError, Worker, open_worker, watchdog
from dart.config import Config, require_extra
from dart.envs._base import Environment, EnvProvider
from dart.envs.miniwob._find import find_browser, find_tasks
from dart.envs.miniwob._requests import Act, Close, Launch, Observe, Open, Ping, Request, Score
from dart.records import Action, Ending, Observation, Task

_LAUNCH_TIMEOUT = 120
_SHORT_TIMEOUT = 10
_CLOSE_TIMEOUT = 1


class MiniWob(EnvProvider):
    """Gives each episode a tab of one shared browser."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        require_extra("browser")
        self._executable = find_browser(config)
        self._starting = LeasePool(config.env.max_starting)
        self._tabs = itertools.count()
        self._screenshots = config.uses_screenshots
        self._worker: Worker[Request] | None = None

    def tasks(self) -> list[Task]:
        return find_tasks(self.config)

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        log = self.config.run.dir / "logs" / "browser.log"
        async with open_worker("browser", "dart.envs.miniwob._browser", log=log) as worker:
            await worker.call(Launch(self._executable), bool, timeout=_LAUNCH_TIMEOUT)
            self._worker = worker
            try:
                task_status.started()
                await watchdog("the browser", self.check, interval=_SHORT_TIMEOUT / 2, misses=3)
            finally:
                self._worker = None

    async def check(self) -> None:
        await self._running_worker().call(Ping(), bool, timeout=_SHORT_TIMEOUT)

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        worker = self._running_worker()
        tab = next(self._tabs)
        url = task.data["url"]
        settings = self.config.env
        try:
            async with self._starting.lease():
                marks = {"booting": runtime().now()}
                request = Open(tab, url, seed, settings.settle_after_reset, settings.reload)
                await worker.call(request, bool, timeout=settings.timeout)
            yield _Tab(worker, tab, self.config, marks, screenshots=self._screenshots)
        finally:
            # A slow close goes on without us, and `check` reports a browser that is hung.
            with anyio.CancelScope(shield=True), suppress(Fault, RemoteError):
                await worker.call(Close(tab), bool, timeout=_CLOSE_TIMEOUT)

    def _running_worker(self) -> Worker[Request]:
        if self._worker is None:
            raise Fault("the browser is not running", boundary="environment")
        return self._worker


class _Tab:
    def __init__(
        self,
        worker: Worker[Request],
        tab: int,
        config: Config,
        marks: dict[str, float],
        *,
        screenshots: bool,
    ) -> None:
        self.marks = marks
        self._worker = worker
        self._tab = tab
        self._settings = config.env
        self._screenshots = screenshots

    async def observe(self) -> Observation:
        request = Observe(self._tab, screenshot=self._screenshots)
        return await self._worker.call(request, Observation, timeout=self._settings.timeout)

    async def act(self, action: Action) -> bool:
        if action.seconds:  # the policy's choice of a wait must not cause a fault
            action = replace(action, seconds=min(action.seconds, self._settings.timeout / 2))
        request = Act(self._tab, action, self._settings.settle_after_action)
        return await self._worker.call(request, bool, timeout=self._settings.timeout)

    async def score(self, ending: Ending) -> float:
        return await self._worker.call(Score(self._tab), float, timeout=self._settings.timeout)
