"""An emulator server. A boot or a stop goes on when its client has left."""

import math
from dataclasses import dataclass
from typing import Any

import httpx
import trio

from dart.sim._state import EPOCH, SimulationState


@dataclass
class _Vm:
    booted_at: float
    gone_at: float = math.inf
    held: bool = True
    """Whether the present life of dart waits for it or knows of it, and has not let it go."""


class Emulator:
    """One emulator server, with a quota of VMs. Calling it answers a request."""

    def __init__(self, state: SimulationState, host: str) -> None:
        self._state = state
        self._host = host
        self._vms: dict[str, _Vm] = {}
        self._started = 0.0
        self._booting = 0
        self._told = state.scenario.quota
        self._starts_over_told = 0

    def vms(self) -> dict[str, _Vm]:
        """The VMs that count against the quota. A restart ends them all."""
        now = trio.current_time()
        if self._state.is_out("emulator_restarts", self._host, self._started):
            self._state.mishaps["vm_dies"] += len(
                self._vms
            )  # though no request may meet the outage
            self._started = now
            self._vms = {}
        self._vms = {id: vm for id, vm in self._vms.items() if vm.gone_at > now}
        return self._vms

    def client_died(self) -> None:
        """Note that dart's process has ended, and so holds no VM any more."""
        for vm in self._vms.values():
            vm.held = False

    async def __call__(self, route: str, body: Any) -> tuple[int, object]:
        state = self._state
        vms = self.vms()
        now = trio.current_time()
        if route == "stop_emulator" and body["emulator_id"] in vms:
            vms[body["emulator_id"]].held = False
        if any(state.is_out(kind, self._host) for kind in ("emulator_restarts", "emulator_down")):
            raise httpx.ConnectError("connection refused")
        token = state.config.env.token
        full = state.scenario.quota
        limit = full // 2 if state.is_out("quota_lowered", self._host) else full
        if route == "tokens":
            if limit != self._told:
                self._told = limit
                self._starts_over_told = 0
            return 200, {token: {"current": len(vms), "limit": limit}}
        if route == "emulators":
            return 200, [
                {"emulator_id": id, "token": token, "start_time": EPOCH + vm.booted_at}
                for id, vm in vms.items()
                if vm.booted_at <= now
            ]
        return await (self._start(limit) if route == "start_emulator" else self._stop(body))

    async def _start(self, limit: int) -> tuple[int, object]:
        state = self._state
        began = trio.current_time()
        held = sum(vm.held for vm in self._vms.values())
        state.audit.require(held < state.scenario.quota, "quota", f"a start with {held} VMs held")
        # Starts that were granted under the old quota may still be waiting for their turn.
        if held >= self._told:
            self._starts_over_told += 1
        heeded = self._starts_over_told <= state.scenario.quota
        state.audit.require(heeded, "quota", f"starts go on at a quota of {self._told}")
        within = self._booting < state.config.env.max_starting
        state.audit.require(within, "concurrency", f"a start during {self._booting} boots")
        if len(self._vms) >= limit:
            return 429, {"message": "the quota is full"}
        if state.happens("boot_fails"):
            return 500, {"message": "the container did not start"}
        id = f"{state.chance.getrandbits(32):08x}"
        seconds = state.book(state.workload.boot, "boots", "VMs")
        vm = self._vms[id] = _Vm(began + seconds)
        state.note(f"{self._host} boots {id}")
        self._booting += 1
        try:
            await trio.sleep(seconds)
            if state.happens("start_unanswered"):
                await trio.sleep_forever()
            if id not in self.vms() or state.happens("start_answer_lost"):
                raise httpx.ReadError("connection reset")
        except BaseException:
            vm.held = False
            raise
        finally:
            self._booting -= 1
        return 200, {"data": {"emulator_id": id}}

    async def _stop(self, body: dict[str, str]) -> tuple[int, object]:
        state = self._state
        id = body["emulator_id"]
        if id not in self._vms:
            return 404, {"message": "unknown emulator"}
        if state.happens("stop_dropped"):
            raise httpx.ReadError("connection reset")
        seconds = state.book(state.workload.stop, "VMs")
        self._vms[id].gone_at = min(self._vms[id].gone_at, trio.current_time() + seconds)
        state.note(f"{self._host} stops {id}")
        await trio.sleep(seconds)
        return 200, {}
