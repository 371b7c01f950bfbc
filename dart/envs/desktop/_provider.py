"""Puts a sandbox, a task's set-up and its check together."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cached_property, partial
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskStatus

from dart._support.runtime import runtime
from dart.actors import Child, LeasePool
from dart.config import Config
from dart.envs._base import Check, Environment, EnvProvider
from dart.envs._options import read_options
from dart.envs.desktop._bubblewrap import LIBRARIES
from dart.envs.desktop._catalogue import Catalogue
from dart.envs.desktop._episode import Episode, Reward
from dart.envs.desktop._options import Options
from dart.envs.desktop._osworld import osworld_tasks
from dart.envs.desktop._sandbox import Sandbox, open_sandbox
from dart.envs.desktop._system import (
    install_packages,
    install_pyautogui,
    pyautogui_archive,
    require_system,
)
from dart.envs.desktop._task import DesktopState, DesktopTask
from dart.envs.osworld._grading import Grading
from dart.records import Ending, Task

_AS_A_VM = {"host": "desktop.invalid", "ports": [5000, 9222, 8006, 8080]}
"""How OSWorld's grader addresses a sandbox. Its requests go to the sandbox's socket."""


class Desktops(EnvProvider):
    """Gives each episode a sandbox of its own."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.start_timeout = 3 * config.env.timeout  # its turn, its boot and its set-up
        self._options = read_options(config, Options)
        self._starting = LeasePool(config.env.max_starting)
        self._catalogue = None if config.tasks.root else Catalogue(config)
        self._more_files: dict[str, bytes] = {}

    @cached_property
    def _tasks(self) -> list[Task]:
        if self._catalogue:
            return self._catalogue.tasks
        return osworld_tasks(self.config, has_network=self._options.network)

    @cached_property
    def _grading(self) -> Grading:
        """Made on first use, when the log is open."""
        return Grading(self.config, [] if self._catalogue else self._tasks, self.log)

    def tasks(self) -> list[Task]:
        return self._tasks

    def services(self) -> list[Child]:
        return [*super().services(), *self._grading.services()]

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        if not self._catalogue:
            self._grading.clear_scratch()
            await install_pyautogui(self.config)
            self._more_files = {LIBRARIES: pyautogui_archive(self.config).read_bytes()}
        await super().serve(task_status=task_status)

    async def check(self) -> None:
        self._grading.check()
        await self._try_sandbox()

    def quick_checks(self) -> list[Check]:
        return [Check("sandbox", self._try_sandbox)]

    def slow_checks(self) -> list[Check]:
        graders = [] if self._catalogue else [Check("grader", self._grading.describe)]
        return [*graders, Check("desktop", self._open_one)]

    async def prepare(self) -> None:
        await install_packages(self.config, self.log)
        await self._try_sandbox()
        if not self._catalogue:
            await install_pyautogui(self.config)
            await self._grading.prepare()

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        async with AsyncExitStack() as stack:
            instance = self._catalogue.instance(task, seed) if self._catalogue else None
            job = None if instance else await stack.enter_async_context(self._grading.job(task))
            async with self._starting.lease():
                booting = runtime().now()
                sandbox = await stack.enter_async_context(self._boot())
                if instance:
                    episode = await self._set_up(sandbox, instance)
                else:
                    episode = await self._set_up_osworld(sandbox, task, job or {})
            episode.marks["booting"] = booting
            yield episode

    @asynccontextmanager
    async def _boot(self) -> AsyncIterator[Sandbox]:
        env = self.config.env
        async with open_sandbox(self.config, self._options, self._more_files) as sandbox:
            await sandbox.call(
                "/boot",
                after_reset=env.settle_after_reset,
                after_action=env.settle_after_action,
                longest_wait=env.timeout / 4,
            )
            yield sandbox

    async def _set_up(self, sandbox: Sandbox, instance: DesktopTask) -> Episode:
        files = {
            name: content.encode() if isinstance(content, str) else content
            for name, content in instance.files.items()
        }
        await sandbox.call("/start", files=files, commands=instance.start)
        grade = partial(_check_state, sandbox, instance)
        return Episode(self.config, sandbox, instance.instruction, grade, instance.solution)

    async def _set_up_osworld(self, sandbox: Sandbox, task: Task, job: dict[str, Any]) -> Episode:
        job |= _AS_A_VM | {"socket": sandbox.socket_path, "screen": self._options.screen}
        await self._grading.set_up(job)
        await sandbox.call("/start", files={}, commands=[])

        async def grade(ending: Ending) -> float:
            if "infeasible" in task.tags or ending == "gave_up":
                return float("infeasible" in task.tags and ending == "gave_up")
            reward = await self._grading.score(job)
            await sandbox.call("/screenshot")  # getters take a dead desktop for a missing file
            return reward

        return Episode(self.config, sandbox, task.data["instruction"], grade)

    async def _try_sandbox(self) -> str:
        require_system(self.config)
        async with self._boot():
            pass
        width, height = self._options.screen
        return f"bubblewrap started a {width}x{height} display"


async def _check_state(sandbox: Sandbox, instance: DesktopTask, ending: Ending) -> Reward:
    if ending == "gave_up":
        return 0
    state = msgspec.json.decode(await sandbox.call("/state"), type=DesktopState)
    return await anyio.to_thread.run_sync(instance.check, state, abandon_on_cancel=True)
