"""VM leases over all emulator servers, within their real quotas."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.retries import note_retry
from dart._support.runtime import runtime
from dart.actors import Fault, LeasePool, Signal
from dart.config import Config
from dart.envs.osworld._emulator import Emulator, Refused, Vm
from dart.envs.osworld._host import SERVER_BOOT_LIMIT, Host
from dart.envs.osworld._journal import Journal

_POLL_SECONDS = 2.0
_NO_QUOTA_SECONDS = 30
_RETRY_DELAYS = (1.0, 5.0, 15.0)
"""After a 500, which a burst of starts causes. A list, since a few tries must outlast the burst."""


class VmPool:
    """Leases VMs from the emulator servers, and resizes `slots` to follow their quotas."""

    def __init__(self, config: Config, slots: LeasePool, log: FilteringBoundLogger) -> None:
        self._config = config
        self._slots = slots
        self._log = log
        self._journal = Journal(config.run.dir / "vms.json")
        env = config.env
        boot_timeout = config.osworld.boot_timeout
        self.hosts = [
            Host(Emulator(url, env.token), self._journal, env.max_starting, boot_timeout, log)
            for url in dict.fromkeys(url.rstrip("/") for url in env.urls)
        ]
        self._patience = min(_NO_QUOTA_SECONDS, config.run.outage_timeout)
        self._changed = Signal()
        self._explained: set[int] = set()
        self._allowed = env.max_concurrent

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Clears what a crash left, follows the quotas, and clears up again at the end."""
        for original in self._journal.disown_copied_claims():
            message = f"This folder is a copy of {original}, which is running. Its VMs are spared."
            self._log.info("copied", message=message)
        try:
            for host in self.hosts:
                await host.sweep()
                await host.refresh()
            self._resize()
            async with anyio.create_task_group() as tasks:
                for host in self.hosts:
                    tasks.start_soon(self._follow_quota, host)
                    tasks.start_soon(self._keep_sweeping, host)
                task_status.started()
        finally:
            patience = self._config.osworld.boot_timeout + SERVER_BOOT_LIMIT
            with anyio.move_on_after(patience, shield=True):
                for host in self.hosts:
                    await self._clear(host)
                    await host.save_if_possible()

    async def check(self) -> None:
        for host in self.hosts:
            await host.refresh()
        self._resize()
        if not any(host.capacity for host in self.hosts):
            raise self._no_capacity()
        if not any(host.is_sound() for host in self.hosts):
            await try_a_boot(self.lease())

    @asynccontextmanager
    async def lease(self, marks: dict[str, float] | None = None) -> AsyncIterator[tuple[str, Vm]]:
        """A fresh VM, and the host name at which its ports are. `marks` gets the boot's times."""
        delays = list(_RETRY_DELAYS)
        give_up = anyio.current_time() + self._patience
        while True:
            async with self._reserve() as host:
                try:
                    async with host.starting.lease():
                        booting = runtime().now()
                        vm = await host.start()
                except Refused as refusal:
                    if any(other.has_vms() for other in self.hosts):
                        give_up = anyio.current_time() + self._patience
                    if refusal.status == 429 and anyio.current_time() < give_up:
                        delay = _POLL_SECONDS
                    elif not host.is_sound() and any(other.is_sound() for other in self.hosts):
                        delay = 0
                    elif refusal.status != 429 and refusal.retryable and delays:
                        delay = delays.pop(0)
                    else:
                        raise
                    if refusal.status != 429:  # a full quota is no failure
                        note_retry(refusal, "environment")
                else:
                    if marks is not None:
                        marks.update(booting=booting, booted=runtime().now())
                    try:
                        yield host.emulator.host, vm
                    finally:
                        await host.release(vm)
                    return
            await host.refresh()
            self._resize()
            await anyio.sleep(delay)

    @asynccontextmanager
    async def _reserve(self) -> AsyncIterator[Host]:
        """While other leases are held, their own deadlines bound the wait."""
        give_up = anyio.current_time() + self._patience
        while not (free := self._free_hosts()):
            if any(host.leases for host in self.hosts):
                give_up = anyio.current_time() + self._patience
            elif anyio.current_time() > give_up or all(host.problem for host in self.hosts):
                raise self._no_capacity()
            await self._changed.subscribe().wait()
        host = min(free, key=lambda one: one.leases / one.capacity)
        host.leases += 1
        try:
            yield host
        finally:
            host.leases -= 1
            self._changed.notify()

    def _free_hosts(self) -> list[Host]:
        """A server whose boots fail is tried only now and then, if there is another."""
        no_choice = not any(host.is_sound() for host in self.hosts)
        return [
            host
            for host in self.hosts
            if host.leases < host.capacity
            and (no_choice or host.is_sound() or host.is_due_a_trial())
        ]

    async def _follow_quota(self, host: Host) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            was_up = host.problem is None
            await host.refresh()
            if was_up and host.problem:
                self._log.warning("server_down", message=f"Starting no VMs there: {host.problem}")
            self._resize()

    async def _keep_sweeping(self, host: Host) -> None:
        while True:
            await anyio.sleep(_POLL_SECONDS)
            with suppress(Fault, OSError):  # `_follow_quota` reports a server that is down
                await host.sweep()

    async def _clear(self, host: Host) -> None:
        told = False
        try:
            await host.sweep()
            while count := host.leftovers():
                if not told:
                    told = True
                    self._log.info("clearing", message=f"Waiting to stop {count} more VMs.")
                await anyio.sleep(_POLL_SECONDS)
                await host.sweep()
        except (Fault, OSError) as error:
            self._log.warning(
                "not_cleared",
                message=f"{host.leftovers()} VMs may be left, and a resume stops them: {error}",
            )

    def _resize(self) -> None:
        wanted = self._config.env.max_concurrent
        total = sum(host.capacity for host in self.hosts)
        allowed = min(wanted, total)
        self._slots.resize(max(allowed, 1))
        self._changed.notify()
        if all(host.problem for host in self.hosts):
            return
        if allowed != self._allowed:
            self._allowed = allowed
            self._log.info("vms_allowed", vms=allowed)
        if total < wanted and total not in self._explained:
            self._explained.add(total)
            self._log.info(
                "quota",
                message=f"Running {total} VMs at once, not {wanted}; the other episodes wait. "
                f"{'; '.join(map(_describe_quota, self.hosts))}.",
            )

    def _no_capacity(self) -> Fault:
        return next((host.problem for host in self.hosts if host.problem), None) or Fault(
            f"no VM can be had. {'; '.join(map(_describe_quota, self.hosts))}. "
            "Stop VMs there, or raise the token's limit.",
            boundary="environment",
        )

    def warn_of_unlisted_servers(self) -> None:
        for url, claims in self._journal.claims.items():
            if (claims.vms or claims.intents) and all(h.emulator.url != url for h in self.hosts):
                message = f"This run may have left VMs at {url}, which env.urls no longer lists."
                self._log.warning("unlisted_server", message=message)


async def try_a_boot(lease: AbstractAsyncContextManager[object]) -> None:
    """Only a boot shows that boots work again. No episode records its failure."""
    try:
        async with lease:
            pass
    except Fault as fault:
        note_retry(fault, "environment")
        raise


def _describe_quota(host: Host) -> str:
    if host.problem:
        return f"{host.emulator.url} is down"
    taken = host.quota.limit - host.capacity
    others = f", of which {taken} is otherwise in use" if taken else ""
    return f"The token's quota at {host.emulator.url} is {host.quota.limit}{others}"
