"""Puts a leased VM, its set-up and its scoring together."""

import math
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from dart._support.http import open_client
from dart._support.images import plain_png
from dart.actors import Child, Fault, RemoteError
from dart.config import Config
from dart.envs._base import Check, Environment, EnvProvider
from dart.envs.osworld import SCREEN_SIZE
from dart.envs.osworld._desktop import Desktop
from dart.envs.osworld._emulator import Emulator
from dart.envs.osworld._grader import Grader
from dart.envs.osworld._grader_env import REQUIREMENT, ensure_python, installed_python
from dart.envs.osworld._guest import Guest
from dart.envs.osworld._pool import VmPool
from dart.envs.osworld._tasks import download_urls, load_tasks, needs_grader
from dart.records import Observation, Task


class OsWorld(EnvProvider):
    """Gives each episode a fresh VM, which the grader sets up and scores."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.start_timeout = math.inf  # waiting for quota is no fault, and each step has a deadline
        self._tasks = load_tasks(config)
        self._playable = [task for task in self._tasks if not task.unsupported]
        self._grader = Grader(config) if any(map(needs_grader, self._playable)) else None
        self._scratch = config.run.dir / "scratch"

    @cached_property
    def _pool(self) -> VmPool:
        """Made on first use, when the run's folder is locked and the log is open."""
        return VmPool(self.config, self.slots, self.log)

    def tasks(self) -> list[Task]:
        return self._tasks

    def services(self) -> list[Child]:
        graders = [Child("grader", self._serve_grader)] if self._grader else []
        return [Child("vms", self._serve_vms, stop_timeout=math.inf), *graders]

    async def check(self) -> None:
        await self._pool.check()
        if self._grader:
            self._grader.check()

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        await self._download(task)  # before a VM would wait for it
        self._scratch.mkdir(exist_ok=True)
        marks: dict[str, float] = {}
        # Files fetched for scoring land here, and must not meet another episode's.
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            async with self._pool.lease(marks) as (host, vm), open_client() as client:
                guest = Guest(client, host, vm.server_port)
                await guest.screenshot()
                ports = [vm.server_port, vm.chromium_port, vm.vnc_port, vm.vlc_port]
                job: dict[str, Any] = {
                    "task": task.data,
                    "host": host,
                    "ports": ports,
                    "folder": folder,
                    "screen": guest.screen,
                }

                async def grade() -> float:
                    assert self._grader is not None
                    reward = await self._grader.run("scoring", **job)
                    assert reward is not None
                    return reward

                if self._grader and task.data.get("config"):
                    await self._grader.run("set-up", **job)
                yield Desktop(self.config, task, guest, grade, marks)

    def quick_checks(self) -> list[Check]:
        emulators = (Emulator(url, self.config.env.token) for url in self.config.env.urls)
        return [Check("emulator", partial(_report_quota, emulator)) for emulator in emulators]

    def slow_checks(self) -> list[Check]:
        boots = [Check("VM", partial(self._boot_one, url)) for url in self.config.env.urls]
        return [*boots, Check("grader", self._try_grader)]

    async def prepare(self) -> None:
        if self._grader is None:
            return
        failures = []
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve_grader)
            for task in self._playable:
                try:
                    await self._download(task)
                except (Fault, RemoteError) as error:
                    failures.append(f"{task.id}: {error}")
            tasks.cancel_scope.cancel()
        if failures:
            advice = "These downloads failed. Try again, or take their tasks off the list."
            raise Fault("\n".join([advice, *failures]), boundary="grader")

    async def example_observation(self) -> Observation:
        """The longest instruction on a blank screen, so that no VM has to boot."""
        instruction = max((task.data["instruction"] for task in self._tasks), key=len)
        return Observation(instruction, screenshot=plain_png(*SCREEN_SIZE))

    async def _serve_vms(self, *, task_status: TaskStatus[None]) -> None:
        shutil.rmtree(self._scratch, ignore_errors=True)  # what a crash left
        self._pool.warn_of_unlisted_servers()
        await self._pool.serve(task_status=task_status)

    async def _serve_grader(self, *, task_status: TaskStatus[None]) -> None:
        assert self._grader is not None
        python = await ensure_python(self.config, self.log)
        root = self.config.tasks.root
        files = {f"{root}/{t.data['raw']['task_type']}/{t.id}.json": t.data for t in self._playable}
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._grader.serve, python)
            with tempfile.TemporaryDirectory() as folder:
                no_vm = {"host": "none", "ports": [0] * 4, "screen": (0, 0), "folder": folder}
                await self._grader.run("validation", tasks=files, **no_vm)
            task_status.started()

    async def _download(self, task: Task) -> None:
        grader = self._grader
        if grader and (urls := [url for url in download_urls(task) if not grader.is_cached(url)]):
            self.log.info("downloading", task=task.id, files=len(urls))
            await grader.run("download", urls=urls)

    async def _boot_one(self, url: str) -> str:
        just_one = replace(self.config, env=replace(self.config.env, max_concurrent=1, urls=(url,)))
        pool = VmPool(just_one, self.slots, self.log)
        async with anyio.create_task_group() as tasks:
            await tasks.start(pool.serve)
            await pool.check()
            began = anyio.current_time()
            async with pool.lease() as (host, vm), open_client() as client:
                guest = Guest(client, host, vm.server_port)
                await guest.screenshot()
                seconds = anyio.current_time() - began
            tasks.cancel_scope.cancel()
        width, height = guest.screen
        return f"booted at {url} in {seconds:.0f} s, and showed a {width}x{height} screen"

    async def _try_grader(self) -> str:
        if self._grader is None:
            return "no task needs it"
        if (python := installed_python(self.config)) is None:
            raise Fault(
                f"{REQUIREMENT} is not installed. Run: dart prepare {self.config.origin.file}"
            )
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve_grader)
            tasks.cancel_scope.cancel()
        urls = {url for task in self._playable for url in download_urls(task)}
        cached = sum(map(self._grader.is_cached, urls))
        return f"runs in {python}; {cached} of {len(urls)} downloads are cached"


async def _report_quota(emulator: Emulator) -> str:
    quota = await emulator.quota()
    if not quota.limit:
        raise Fault(
            f"the token's quota on {emulator} is 0. Raise it there.", boundary="environment"
        )
    return f"{emulator.url} has {quota.current} of the token's {quota.limit} VMs in use"
