"""Puts a leased VM, its set-up and its scoring together."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property, partial

import anyio
from anyio.abc import TaskStatus
from msgspec.structs import replace

from dart._support.http import open_client
from dart._support.images import plain_png
from dart.actors import Child, Fault
from dart.config import Config
from dart.envs._base import Check, Environment, EnvProvider
from dart.envs.osworld import SCREEN_SIZE
from dart.envs.osworld._desktop import Desktop
from dart.envs.osworld._emulator import Emulator
from dart.envs.osworld._grading import Grading
from dart.envs.osworld._guest import Guest
from dart.envs.osworld._pool import VmPool
from dart.envs.osworld._tasks import load_tasks
from dart.envs.osworld.docker import DockerPool, describe_daemon, fetch_image_and_disk
from dart.records import Observation, Task


class OsWorld(EnvProvider):
    """Gives each episode a fresh VM, which the grader sets up and scores."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.start_timeout = math.inf  # waiting for quota is no fault, and each step has a deadline
        self._tasks = load_tasks(config)

    # These two are made on first use, when the run's folder is locked and the log is open.

    @cached_property
    def _pool(self) -> VmPool | DockerPool:
        return self._new_pool(self.config)

    @cached_property
    def _grading(self) -> Grading:
        return Grading(self.config, self._tasks, self.log)

    def tasks(self) -> list[Task]:
        return self._tasks

    def services(self) -> list[Child]:
        return [Child("vms", self._serve_vms, stop_timeout=math.inf), *self._grading.services()]

    async def check(self) -> None:
        await self._pool.check()
        self._grading.check()

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        marks: dict[str, float] = {}
        async with (
            self._grading.job(task) as job,
            self._pool.lease(marks) as (host, vm),
            open_client() as client,
        ):
            guest = Guest(client, host, vm.server_port)
            await guest.screenshot()
            ports = [vm.server_port, vm.chromium_port, vm.vnc_port, vm.vlc_port]
            job |= {"host": host, "ports": ports, "screen": guest.screen}
            await self._grading.set_up(job)
            yield Desktop(self.config, task, guest, partial(self._grading.score, job), marks)

    def quick_checks(self) -> list[Check]:
        if self.config.osworld.docker:
            return [Check("Docker", partial(describe_daemon, self.config))]
        emulators = (Emulator(url, self.config.env.token) for url in self.config.env.urls)
        return [Check("emulator", partial(_report_quota, emulator)) for emulator in emulators]

    def slow_checks(self) -> list[Check]:
        servers = [()] if self.config.osworld.docker else [(url,) for url in self.config.env.urls]
        boots = [Check("VM", partial(self._boot_one, urls)) for urls in servers]
        return [*boots, Check("grader", self._grading.describe)]

    async def prepare(self) -> None:
        await self._grading.prepare()
        if self.config.osworld.docker:
            await fetch_image_and_disk(self.config, self.log)

    async def example_observation(self) -> Observation:
        """The longest instruction on a blank screen, so that no VM has to boot."""
        instruction = max((task.data["instruction"] for task in self._tasks), key=len)
        return Observation(instruction, screenshot=plain_png(*SCREEN_SIZE))

    def _new_pool(self, config: Config) -> VmPool | DockerPool:
        if config.osworld.docker:
            return DockerPool(config, self.log)
        return VmPool(config, self.slots, self.log)

    async def _serve_vms(self, *, task_status: TaskStatus[None]) -> None:
        self._grading.clear_scratch()
        if isinstance(self._pool, VmPool):
            self._pool.warn_of_unlisted_servers()
        await self._pool.serve(task_status=task_status)

    async def _boot_one(self, urls: tuple[str, ...]) -> str:
        env = replace(self.config.env, max_concurrent=1, urls=urls)
        pool = self._new_pool(replace(self.config, env=env))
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
        place = f"at {urls[0]}" if urls else "in Docker"
        return f"booted {place} in {seconds:.0f} s, and showed a {width}x{height} screen"


async def _report_quota(emulator: Emulator) -> str:
    quota = await emulator.quota()
    if not quota.limit:
        raise Fault(
            f"the token's quota on {emulator} is 0. Raise it there.", boundary="environment"
        )
    return f"{emulator.url} has {quota.current} of the token's {quota.limit} VMs in use"
