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

from dart.testing._guest import FakeGuest
from dart.testing._http import Answer, LoopbackServer, Request


class EmulatorServer:
    def __init__(
        self,
        limits: dict[str, int],
        *,
        port: int = 0,
        boot_seconds: float = 0,
        stop_seconds: float = 0,
    ) -> None:
        self.limits, self.boot_seconds, self.stop_seconds = limits, boot_seconds, stop_seconds
        self.guest: Callable[[], FakeGuest] = FakeGuest
        self.current: Counter[str] = Counter()
        self.vms: dict[str, dict[str, Any]] = {}
        self.starts = self.refusals = self.most_at_once = 0
        self._guests: dict[str, LoopbackServer] = {}
        self._lock = threading.Lock()
        self._server = LoopbackServer(lambda request: self.answer(request), port)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for server in (self._server, *list(self._guests.values())):
            server.close()

    def answer(self, request: Request) -> Answer:
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        token = bearer or str(request.json().get("token") or request.query.get("token", ""))
        with self._lock:
            vms = list(self.vms.values())
        wanted = [vm for vm in vms if request.query.get("token", vm["token"]) == vm["token"]]
        match request.method, request.path.split("/")[1:]:
            case "GET" | "POST", ["start_emulator"]:
                return self.start(token)
            case "POST", ["stop_emulator"]:
                return self.stop(str(request.json().get("emulator_id") or ""), token)
            case "DELETE", ["emulators", emulator_id]:
                return self.stop(emulator_id, token)
            case "GET", ["emulators"]:
                return 200, wanted
            case "GET", ["emulators_by_token"] if "token" in request.query:
                return 200, [vm["emulator_id"] for vm in wanted]
            case "GET", ["tokens"]:
                counts = Counter(vm["token"] for vm in vms)
                return 200, {
                    name: {
                        "current": self.current[name],
                        "limit": limit,
                        "emulator_count": counts[name],
                    }
                    for name, limit in self.limits.items()
                }
            case "GET", ["ping"]:
                return 200, {"message": "Hello, World!"}
        return _error(404, "no such route")

    def start(self, token: str) -> Answer:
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
        emulator_id, guest = str(uuid.uuid4()), LoopbackServer(self.guest().answer)
        ports = dict.fromkeys(["chromium_port", "vnc_port", "vlc_port"], 0)
        vm = {"emulator_id": emulator_id, "token": token, "server_port": guest.server_port, **ports}
        with self._lock:
            self._guests[emulator_id] = guest
            self.vms[emulator_id] = vm | {"start_time": time.time()}
        return 200, {"message": "started", "code": 0, "data": vm}

    def stop(self, emulator_id: str, token: str) -> Answer:
        if (vm := self.vms.get(emulator_id)) is None:
            return _error(404, "unknown emulator") if emulator_id else _error(400, "no emulator_id")
        if token != vm["token"]:
            return _error(403, "not the owner") if token else _error(401, "no token")
        if guest := self._guests.pop(emulator_id, None):
            guest.close()
        time.sleep(self.stop_seconds)
        with self._lock:  # as in the real server, overlapping stops free the quota twice
            self.vms.pop(emulator_id, None)
            self.current[token] = max(self.current[token] - 1, 0)
        return 200, {"message": "stopped", "code": 0}


def _error(status: int, message: str) -> Answer:
    return status, {"message": message, "code": status}
