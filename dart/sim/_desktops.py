"""Episodes on simulated VMs, which the real pool leases."""

import errno
import math
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import cached_property
from random import Random

import trio

from dart._support.images import plain_png
from dart.actors import Child, Fault
from dart.envs import Environment, EnvProvider
from dart.envs.osworld._pool import VmPool
from dart.records import Action, Ending, Observation, Task
from dart.sim._audit import Sitting
from dart.sim._emulator import Emulator
from dart.sim._state import SimulationState


class Desktops(EnvProvider):
    def __init__(self, state: SimulationState, emulators: Mapping[str, Emulator]) -> None:
        super().__init__(state.config)
        self.start_timeout = math.inf
        self._state = state
        self._emulators = emulators
        self._open = 0

    @cached_property
    def _pool(self) -> VmPool:
        return VmPool(self.config, self.slots, self.log)

    def services(self) -> list[Child]:
        return [Child("vms", self._pool.serve, stop_timeout=math.inf)]

    async def check(self) -> None:
        await self._pool.check()

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        state = self._state
        marks = dict[str, float]()
        async with self._pool.lease(marks) as (host, vm):
            self._open += 1
            try:
                within = self._open <= self.config.env.max_concurrent
                state.audit.require(within, "concurrency", f"{self._open} episodes at once")
                await state.spend(state.workload.setup, "VMs")
                if task.id == state.scenario.trouble.broken_task:
                    state.mishaps["broken_task"] += 1
                    raise Fault(f"the set-up of {task.id} failed")
                emulator = self._emulators[host]
                yield _Desktop(state, seed, marks, lambda: vm.emulator_id in emulator.vms())
            finally:
                self._open -= 1


class _Desktop:
    """The luck in the first reply decides the reward, and how long the episode is."""

    def __init__(
        self, state: SimulationState, seed: int, marks: dict[str, float], is_up: Callable[[], bool]
    ) -> None:
        self.marks = marks
        self._state = state
        self._is_up = is_up
        self._number = -1
        self._sitting = Sitting()
        self._spoiled = False
        self._suspensions = state.suspensions
        self._winnable = Random(seed).random() < state.workload.signal
        self._reward = 0.0
        self._length = 0

    async def observe(self) -> Observation:
        state = self._state
        screenshot = None
        self._require_up()
        if self._number < 0:
            self._number = len(state.audit.sittings)
            state.audit.sittings.append(self._sitting)
        if state.config.uses_screenshots:
            screenshot = plain_png(1, 1, self._number % 256)
            if state.happens("screenshot_cut"):
                screenshot = screenshot[:-5]
                self._spoiled = True
        return Observation(str(self._number), screenshot=screenshot)

    async def act(self, action: Action) -> bool:
        state = self._state
        workload = self._state.workload
        number, luck = map(int, str(action.text).split())
        state.audit.replies[number].sitting = self._sitting
        self._sitting.replies.append(state.audit.replies[number])
        if not self._length:
            fate = Random(luck)
            success_at = state.config.rollout.success_at
            self._reward = success_at - 1 + (fate.uniform(0, 2) if self._winnable else 0)
            failing = workload.failing_steps if self._reward < success_at else ()
            self._length = fate.choice(failing or workload.steps)
        state.maybe_suspend()
        if state.happens("out_of_files"):
            raise OSError(errno.EMFILE, "Too many open files")
        if state.happens("vm_dies"):
            self._is_up = lambda: False
        if state.happens("vm_hangs"):
            await trio.sleep_forever()
        await state.spend(workload.act, "VMs")
        self._require_up()
        return len(self._sitting.replies) >= self._length

    async def score(self, ending: Ending) -> float:
        state = self._state
        await state.spend(state.workload.score, "VMs")
        self._require_up()
        if state.happens("grader_raises"):
            raise KeyError("result")
        if state.happens("grader_hangs"):
            await trio.sleep_forever()
        if state.happens("grader_nan"):
            return math.nan
        if state.suspensions > self._suspensions:  # the task's own time ran out meanwhile
            return 0
        self._sitting.reward = None if self._spoiled else self._reward
        state.scored.append(trio.current_time())
        state.progressed.notify()
        state.note(f"sitting {self._number} earned {self._reward:.3f}")
        return self._reward

    def _require_up(self) -> None:
        if not self._is_up():
            raise Fault("the VM is gone")
