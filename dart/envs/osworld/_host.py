"""This run's share of one emulator server: starting and stopping VMs, and leaking none."""

import math
from collections import Counter, deque
from contextlib import suppress

import anyio
from structlog.typing import FilteringBoundLogger

from dart.actors import Fault, LeasePool
from dart.envs.osworld._emulator import STOP_TIMEOUT, Emulator, Listing, Quota, Refused, Vm
from dart.envs.osworld._journal import Claims, Intent, Journal

_CLOCK_SLACK = 2  # the Date header has whole seconds
SERVER_BOOT_LIMIT = 330
_MAX_REFUSED_STOPS = 10
_STOPS_REMEMBERED = 4096
_FAILURES_TO_REST = 3
_REST_SECONDS = 60


class Host:
    def __init__(
        self,
        emulator: Emulator,
        journal: Journal,
        max_starting: int,
        boot_timeout: float,
        log: FilteringBoundLogger,
    ) -> None:
        self.emulator = emulator
        self.starting = LeasePool(max_starting)
        self.quota = Quota(0, 0)
        self.capacity = 0
        """How many VMs this run can have here, given what others hold."""
        self.leases = 0
        """Including those that wait for their turn to boot."""
        self.problem: Fault | None = None
        self._journal = journal
        self._claims = journal.claims.setdefault(emulator.url, Claims())
        self._boot_timeout = boot_timeout
        self._log = log
        self._booting: dict[Intent, anyio.Event] = {}
        self._in_use: set[str] = set()
        self._starts = 0
        self._failed_starts = 0
        self._rested_at = 0.0
        self._refused_stops: Counter[str] = Counter()
        self._stopping_until: dict[str, float] = {}
        self._stopped = deque[str](maxlen=_STOPS_REMEMBERED)
        """A listing from before its stop may still show one."""
        self._in_doubt: set[str] = set()

    async def refresh(self) -> None:
        # A VM that starts or stops meanwhile may be counted, and must not pass for another run's.
        mine = len(self._booting) + len(self._in_use)
        starts = self._starts
        try:
            self.quota = await self.emulator.quota()
            self.problem = None
        except Fault as fault:
            self.capacity = 0
            self.problem = fault
            return
        others = max(self.quota.current - mine - (self._starts - starts), 0)
        self.capacity = max(self.quota.limit - others, 0)

    def is_sound(self) -> bool:
        return self.capacity > 0 and self._failed_starts < _FAILURES_TO_REST

    def has_vms(self) -> bool:
        return bool(self._in_use)

    def is_due_a_trial(self) -> bool:
        return not self.leases and anyio.current_time() >= self._rested_at

    async def start(self) -> Vm:
        try:
            vm = await self._start()
        except Fault as fault:
            if not (isinstance(fault, Refused) and fault.status == 429):
                self._failed_starts += 1
                self._rested_at = anyio.current_time() + _REST_SECONDS
                if self._failed_starts == _FAILURES_TO_REST:
                    self._log.warning("boots_fail", message=f"VMs keep failing to start: {fault}")
            raise
        self._failed_starts = 0
        return vm

    async def _start(self) -> Vm:
        """Once the request is sent it ignores cancellation, since the VM would boot anyway."""
        before = await self.emulator.list()
        latest = before.time + max(self._boot_timeout, SERVER_BOOT_LIMIT) + _CLOCK_SLACK
        others = [vm.emulator_id for vm in before.vms if vm.emulator_id not in self._in_use]
        intent = Intent(others, before.time - _CLOCK_SLACK, latest)
        with anyio.CancelScope(shield=True):
            self._booting[intent] = anyio.Event()
            self._starts += 1
            self._claims.intents.append(intent)
            try:
                await self._journal.save()
                vm = await self.emulator.start(self._boot_timeout)
                for ids in (self._claims.vms, self._in_use):
                    ids.add(vm.emulator_id)
                self._claims.intents.remove(intent)
            except (Refused, OSError):
                self._claims.intents.remove(intent)
                raise
            finally:
                self._booting.pop(intent).set()
                await self.save_if_possible()
        return vm

    async def release(self, vm: Vm) -> None:
        """If the server cannot be reached, `sweep` tries again."""
        with anyio.CancelScope(shield=True):
            try:
                if not await self._stop(vm.emulator_id):
                    self._log.warning("forgotten_vm", message=self._forgotten(vm.emulator_id))
            except Fault as fault:
                self._log.warning("stop_failed", message=f"A VM is not stopped yet: {fault}")
            finally:
                self._in_use.discard(vm.emulator_id)

    def leftovers(self) -> int:
        return len(self._claims.vms - self._in_use) + len(self._lost_starts())

    async def sweep(self) -> None:
        """Stop what a crash, a lost start or a failed stop has left."""
        for emulator_id in sorted(self._claims.vms - self._in_use):
            # Overlapping stops of one VM would free its quota twice.
            if anyio.current_time() >= self._stopping_until.get(emulator_id, -math.inf):
                await self._stop_leftover(emulator_id)
        if lost := self._lost_starts():
            first = await self.emulator.list()
            quota = await self.emulator.quota()
            listing = await self.emulator.list()
            nothing_boots = first.vms == listing.vms and quota.current <= len(listing.vms)
            # Until then, a new VM may be another's while this run's is yet to come.
            if nothing_boots or all(listing.time > intent.latest for intent in lost):
                # A VM can be listed before the reply to its start arrives.
                for answered in list(self._booting.values()):
                    await answered.wait()
                if self._lost_starts() == lost:  # or else there is one more VM to account for
                    await self._claim(lost, listing)
                await self.sweep()

    async def _stop_leftover(self, emulator_id: str) -> None:
        try:
            if await self._stop(emulator_id):
                self._log.info("swept", message=f"Stopped the leftover VM {emulator_id}.")
            else:  # a stop that succeeded just before a crash looks the same
                self._log.info("forgotten_vm", message=self._forgotten(emulator_id))
        except Refused as refusal:
            if refusal.status is None:
                raise
            self._refused_stops[emulator_id] += 1
            if not refusal.retryable or self._refused_stops[emulator_id] >= _MAX_REFUSED_STOPS:
                self._claims.vms.discard(emulator_id)
                self._in_doubt.add(emulator_id)
                await self.save_if_possible()
                message = f"Left the VM {emulator_id} running; stop it by hand. {refusal}"
                self._log.warning("in_doubt", message=message)

    def _forgotten(self, emulator_id: str) -> str:
        return (
            f"The VM {emulator_id} is unknown to {self.emulator}. If that was restarted, the VM is "
            "still running: find it there with `docker ps`, and remove it."
        )

    def _lost_starts(self) -> list[Intent]:
        return [intent for intent in self._claims.intents if intent not in self._booting]

    async def _claim(self, lost: list[Intent], listing: Listing) -> None:
        """Match new VMs to the starts that were lost."""
        known = {*self._in_doubt, *self._stopped, *self._claims.vms}
        new = [
            vm
            for vm in listing.vms
            if vm.emulator_id not in known and any(vm.emulator_id not in i.listed for i in lost)
        ]
        matching = [vm for vm in new if any(_may_be_from(intent, vm) for intent in lost)]
        # With more of them than starts, some belong to whoever shares the token.
        ours = matching if len(matching) <= len(lost) else []
        if doubtful := [vm.emulator_id for vm in new if vm not in ours]:
            self._log.warning(
                "in_doubt",
                message=f"Left {', '.join(doubtful)} running on {self.emulator}: it is in doubt "
                "whether this run started them. If no one uses them, stop them there.",
            )
        self._in_doubt.update(doubtful)
        self._claims.vms.update(vm.emulator_id for vm in ours)
        self._claims.intents = [intent for intent in self._claims.intents if intent not in lost]
        await self._journal.save()

    async def _stop(self, emulator_id: str) -> bool:
        """Tell whether the server knew the VM."""
        self._stopping_until[emulator_id] = anyio.current_time() + 2 * STOP_TIMEOUT
        try:
            with anyio.CancelScope(shield=True):
                was_known = await self.emulator.stop(emulator_id)
        except Refused:
            del self._stopping_until[emulator_id]
            raise
        del self._stopping_until[emulator_id]
        self._stopped.append(emulator_id)
        self._claims.vms.discard(emulator_id)  # saved with the next change, so no VM slot waits
        return was_known

    async def save_if_possible(self) -> None:
        """The older record claims more, which is safe, and a full disk must not cost a VM."""
        with anyio.CancelScope(shield=True), suppress(OSError):
            await self._journal.save()


def _may_be_from(intent: Intent, vm: Vm) -> bool:
    in_window = vm.start_time is not None and intent.earliest <= vm.start_time <= intent.latest
    return in_window and vm.emulator_id not in intent.listed
