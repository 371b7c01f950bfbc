"""A race in the sweep of lost starts, on a scripted emulator server."""

from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
import structlog

from dart.actors import Fault
from dart.envs.osworld._emulator import Listing, Quota, Vm
from dart.envs.osworld._host import Host
from dart.envs.osworld._journal import Journal


@pytest.mark.anyio
async def test_a_start_that_is_lost_during_a_sweep_leaves_no_vm(tmp_path):
    vms = {}
    second_booted = anyio.Event()
    may_lose_second = anyio.Event()

    async def start(timeout):
        name = f"vm-{len(vms)}"
        vms[name] = Vm(name, start_time=100)
        if len(vms) == 2:
            second_booted.set()
            await may_lose_second.wait()
        raise Fault("the answer was lost")

    async def listing():
        return Listing(list(vms.values()), time=100)

    async def quota():
        return Quota(len(vms), 4)

    async def stop(name):
        del vms[name]

    async def lose_a_start():
        with suppress(Fault):
            await host.start()

    emulator = SimpleNamespace(url="vms", start=start, list=listing, quota=quota, stop=stop)
    log = structlog.wrap_logger(structlog.ReturnLogger())
    host = Host(emulator, Journal(tmp_path / "vms.json"), 2, 30, log)
    await lose_a_start()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lose_a_start)
        await second_booted.wait()
        tasks.start_soon(host.sweep)
        await anyio.wait_all_tasks_blocked()
        may_lose_second.set()
    assert (vms, host.leftovers()) == ({}, 0)
