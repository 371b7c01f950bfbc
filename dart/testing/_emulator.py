"""The emulator server's protocol, with its traps.

Quota is taken before a boot and freed after a stop. A start blocks, and goes on when its client
leaves. A VM is listed only once it has booted, and has no lease.
"""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable
from typing import Any, Self

from dart._support.serving import Request
from dart.testing._guest import FakeGuest
from dart.testing._server import Answer, LoopbackServer, json_body


class EmulatorServer:
    """OSWorld's emulator server with fake VMs. It serves until its `with` block ends.

    `limits` maps each token to the number of VMs that it may have at once. `dart emulate` runs the
    same server.
    """

    def __init__(
        self,
        limits: dict[str, int],
        *,
        port: int = 0,
        boot_seconds: float = 0,
        stop_seconds: float = 0,
    ) -> None:
        self.limits = limits
        self.boot_seconds = boot_seconds
        self.stop_seconds = stop_seconds
        self.guest: Callable[[], FakeGuest] = FakeGuest
        """A function that makes the guest of each new VM. The default is `FakeGuest`."""
        self.vms: dict[str, dict[str, Any]] = {}
        """The VMs that are running, by id. It is empty after a run that cleaned up."""
        self.starts = 0
        """The number of boots that have begun."""

        # The rest serves dart's own tests, and may change.
        self.current: Counter[str] = Counter()
        """The quota in use, by token."""
        self.refusals = 0
        self.most_at_once = 0

        self._guest_ports: dict[str, int] = {}
        self._lock = threading.Lock()
        self._server = LoopbackServer(lambda request: self.answer(request), port)
        self.url = self._server.url
        """The address for `env.urls`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def answer(self, request: Request) -> Answer:
        """Answer a request on any route."""
        body = json_body(request)
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = bearer or str(body.get("token") or request.query.get("token", ""))
        match request.method, request.path.split("/")[1:]:
            case "GET" | "POST", ["start_emulator"]:
                return self.start(token)
            case "POST", ["stop_emulator"]:
                return self.stop(str(body.get("emulator_id") or ""), token)
            case "DELETE", ["emulators", emulator_id]:
                return self.stop(emulator_id, token)
            case "GET", ["emulators"]:
                return 200, self._vms_of(request.query.get("token"))
            case "GET", ["emulators_by_token"] if "token" in request.query:
                return 200, [vm["emulator_id"] for vm in self._vms_of(request.query["token"])]
            case "GET", ["tokens"]:
                return 200, {name: self._quota_of(name) for name in self.limits}
            case "GET", ["ping"]:
                return 200, {"message": "Hello, World!"}
        return _error(404, "no such route")

    def start(self, token: str) -> Answer:
        """Boot a VM, and block until it is up."""
        if token not in self.limits:
            return _error(403, f"unknown token {token}") if token else _error(401, "no token")
        with self._lock:
            if self.current[token] >= self.limits[token]:
                self.refusals += 1
                return _error(429, f"the quota of {token} is full")
            self.current[token] += 1
            self.starts += 1
            self.most_at_once = max(self.most_at_once, self.current.total())
        time.sleep(self.boot_seconds)
        emulator_id = str(uuid.uuid4())
        port = self._server.open_port(self.guest().answer)
        vm = {"emulator_id": emulator_id, "token": token, "server_port": port}
        vm |= {"chromium_port": 0, "vnc_port": 0, "vlc_port": 0}
        with self._lock:
            self._guest_ports[emulator_id] = port
            self.vms[emulator_id] = vm | {"start_time": time.time()}
        return 200, {"message": "started", "code": 0, "data": vm}

    def stop(self, emulator_id: str, token: str) -> Answer:
        """Stop a VM, and block until its quota is free."""
        vm = self.vms.get(emulator_id)
        if vm is None:
            return _error(404, "unknown emulator") if emulator_id else _error(400, "no emulator_id")
        if token != vm["token"]:
            return _error(403, "not the owner") if token else _error(401, "no token")
        if port := self._guest_ports.pop(emulator_id, None):
            self._server.close_port(port)
        time.sleep(self.stop_seconds)
        with self._lock:  # as in the real server, overlapping stops free the quota twice
            self.vms.pop(emulator_id, None)
            self.current[token] = max(self.current[token] - 1, 0)
        return 200, {"message": "stopped", "code": 0}

    def _vms_of(self, token: str | None) -> list[dict[str, Any]]:
        """List one token's VMs, or everyone's."""
        with self._lock:
            return [vm for vm in self.vms.values() if token in (None, vm["token"])]

    def _quota_of(self, token: str) -> dict[str, int]:
        booted = len(self._vms_of(token))
        return {
            "current": self.current[token],
            "limit": self.limits[token],
            "emulator_count": booted,
        }


def _error(status: int, message: str) -> Answer:
    return status, {"message": message, "code": status}
