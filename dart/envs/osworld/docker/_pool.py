"""A container with a fresh VM for each episode, and none left behind."""

import itertools
import os
import subprocess
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.http import open_client
from dart._support.runtime import runtime
from dart.actors import Fault, LeasePool, deadline
from dart.actors._forks import kept_from_forks
from dart.actors._worker import PYTHON
from dart.config import Config
from dart.envs.osworld._emulator import Vm
from dart.envs.osworld._pool import try_a_boot
from dart.envs.osworld.docker._api import RUN_LABEL, START_LABEL, Daemon
from dart.envs.osworld.docker._fetch import KVM, disk_of, has_kvm

_HOST = "127.0.0.1"
_PORTS = ("5000/tcp", "9222/tcp", "8006/tcp", "8080/tcp")
"""Of the guest's server, Chrome, VNC and VLC, in the order that `Vm` has them."""
_VM_SIZE = ["DISK_SIZE=32G", "RAM_SIZE=4G", "CPU_CORES=4"]
_POLL_SECONDS = 1.0
_PROBE_SECONDS = 10
_SWEEP_SECONDS = 10


class DockerPool:
    """Leases VMs as `VmPool` does, from this machine's Docker."""

    def __init__(self, config: Config, log: FilteringBoundLogger) -> None:
        self._config = config
        self._log = log
        self._daemon = Daemon()
        self._starting = LeasePool(config.env.max_starting)
        self._start = uuid.uuid4().hex[:12]
        self._numbers = itertools.count()
        self._unremoved: set[str] = set()
        self._last_boot_failed = False

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Clears what a crash left, and tries again to remove what could not be."""
        for container in await self._daemon.labelled(RUN_LABEL, str(self._config.run.dir)):
            await self._daemon.remove(container)
            self._log.info("swept", message=f"Removed the leftover VM {container[:12]}.")
        async with self._janitor():
            task_status.started()
            try:
                while True:
                    await anyio.sleep(_SWEEP_SECONDS)
                    await self._remove_leftovers()
            finally:
                await self._remove_leftovers()
                if self._unremoved:
                    names = ", ".join(sorted(self._unremoved))
                    message = f"The VMs {names} may be left, and a resume removes them."
                    self._log.warning("not_cleared", message=message)

    async def check(self) -> None:
        await self._daemon.ping()
        if self._last_boot_failed:
            await try_a_boot(self.lease())

    @asynccontextmanager
    async def lease(self, marks: dict[str, float] | None = None) -> AsyncIterator[tuple[str, Vm]]:
        """A fresh VM, and the host name at which its ports are. `marks` gets the boot's times."""
        name = f"dart-{self._start}-{next(self._numbers)}"
        container = name  # until its id is known, since the reply that has it may be lost
        try:
            async with self._starting.lease():
                booting = runtime().now()
                try:
                    container = await self._create(name)
                    vm = await self._boot(container)
                except Fault:
                    self._last_boot_failed = True
                    raise
                self._last_boot_failed = False
            if marks is not None:
                marks.update(booting=booting, booted=runtime().now())
            yield _HOST, vm
        finally:
            await self._remove(container)

    async def _create(self, name: str) -> str:
        try:
            with anyio.CancelScope(shield=True):  # or else it might appear after its removal
                container = await self._daemon.create(name, self._settings())
        except Fault as fault:
            if not disk_of(self._config).exists():
                file = self._config.origin.file
                fault.add_note(f"The VM's disk is missing. Run: dart prepare {file}")
            raise
        return container

    async def _boot(self, container: str) -> Vm:
        await self._daemon.start(container)
        with deadline(self._config.osworld.boot_timeout, "a VM's boot", boundary="environment"):
            while True:
                found = await self._daemon.inspect(container)
                if not found["State"]["Running"]:
                    code = found["State"].get("ExitCode")
                    message = f"a VM's container exited with code {code} while it booted"
                    raise Fault(message, boundary="environment")
                published = found["NetworkSettings"]["Ports"] or {}
                if all(published.get(port) for port in _PORTS):
                    ports = [int(published[port][0]["HostPort"]) for port in _PORTS]
                    if await _shows_a_screen(ports[0]):
                        break
                await anyio.sleep(_POLL_SECONDS)
        return Vm(container, *ports)

    def _settings(self) -> dict[str, Any]:
        disk = {"Type": "bind", "Source": str(disk_of(self._config)), "Target": "/System.qcow2"}
        kvm = {"PathOnHost": KVM, "PathInContainer": KVM, "CgroupPermissions": "rwm"}
        return {
            "Image": self._config.osworld.image,
            "Env": _VM_SIZE if has_kvm() else [*_VM_SIZE, "KVM=N"],
            "Labels": {RUN_LABEL: str(self._config.run.dir), START_LABEL: self._start},
            "ExposedPorts": {port: {} for port in _PORTS},
            "HostConfig": {
                "CapAdd": ["NET_ADMIN"],
                "Devices": [kvm] if has_kvm() else [],
                "Mounts": [disk | {"ReadOnly": True}],
                # The guest's server runs any command for anyone who can reach it.
                "PortBindings": {port: [{"HostIp": _HOST, "HostPort": ""}] for port in _PORTS},
            },
        }

    async def _remove(self, container: str) -> None:
        self._unremoved.add(container)
        with anyio.CancelScope(shield=True), suppress(Fault):
            await self._daemon.remove(container)
            self._unremoved.discard(container)

    async def _remove_leftovers(self) -> None:
        for container in sorted(self._unremoved):
            await self._remove(container)

    @asynccontextmanager
    async def _janitor(self) -> AsyncIterator[None]:
        """Unlike every other child, it has to outlive a run that is killed."""
        far, near = os.pipe()
        with os.fdopen(near, "wb"), kept_from_forks(near):
            with os.fdopen(far, "rb"):
                janitor = await anyio.open_process(
                    [*PYTHON, "-m", "dart.envs.osworld.docker._janitor", self._start],
                    stdin=far,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,
                )
            try:
                yield
            finally:
                with anyio.CancelScope(shield=True), suppress(ProcessLookupError):
                    janitor.kill()
                    await janitor.aclose()


async def _shows_a_screen(port: int) -> bool:
    with suppress(httpx.HTTPError), anyio.move_on_after(_PROBE_SECONDS):
        async with open_client() as client:
            return (await client.get(f"http://{_HOST}:{port}/screenshot")).status_code == 200
    return False
