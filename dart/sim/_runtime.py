"""One life of dart's process: every seam, and a `kill -9` that leaves no time to clean up."""

import errno
import sqlite3
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, Self, cast

import anyio
import httpx
import msgspec
import trio

from dart._support.runtime import Result, Runtime
from dart.actors import Worker
from dart.sim._learner import open_learner
from dart.sim._state import EPOCH, SimulationState

Server = Callable[[str, Any], Awaitable[tuple[int, object]]]
"""From a route and a body to a status and a body."""


@dataclass(frozen=True)
class _Response:
    status_code: int
    content: bytes
    url: str
    headers: dict[str, str] = field(default_factory=dict)


class SimulatedRuntime(Runtime):
    """The clock, disk, database, network and learner of one life."""

    real = False

    def __init__(
        self, state: SimulationState, servers: Mapping[str, Server], *, may_stop: bool
    ) -> None:
        self.scope = trio.CancelScope()
        self.killed = False
        self.may_stall = "suspended" in state.scenario.trouble.chances
        self._state = state
        self._servers = servers
        self._may_stop = may_stop
        self._requests: set[trio.CancelScope] = set()

    def kill(self) -> None:
        """End this life. Its clean-up still runs, but nothing that it does has an effect."""
        self.killed = True
        for scope in (self.scope, *self._requests):
            scope.cancel()

    def risk(self) -> None:
        """Perhaps stop here. It is called on both sides of each effect."""
        if self._may_stop and not self.killed:
            if self._state.happens("kill"):
                self.kill()
            elif not self.scope.cancel_called and self._state.happens("ctrl_c"):
                self.scope.cancel()
        if self.killed:
            raise OSError(errno.ESRCH, "the process is dead")

    def now(self) -> float:
        return EPOCH + trio.current_time()

    def new_id(self) -> str:
        return f"{self._state.chance.getrandbits(128):032x}"

    async def on_disk(self, work: Callable[[], Result]) -> Result:
        return await self._blocking(work)

    async def in_database(self, work: Callable[[], Result], turn: anyio.CapacityLimiter) -> Result:
        if self._state.is_out("store_down", ""):
            await trio.lowlevel.checkpoint()
            raise _passing_database_error()
        result = await self._blocking(work)
        if self._state.happens("commit_unanswered"):
            raise _passing_database_error()
        return result

    def flush(self, descriptor: int) -> None:
        self.risk()
        if self._state.is_out("disk_full", ""):
            raise OSError(errno.ENOSPC, "No space left on device")

    def network(self) -> httpx.AsyncClient:
        return cast(httpx.AsyncClient, _Client(self))

    def learner(self) -> AbstractAsyncContextManager[Worker[Any]]:
        return cast(AbstractAsyncContextManager[Worker[Any]], open_learner(self._state, self.risk))

    async def request(self, url: str, body: Any) -> _Response:
        _, _, host, route = url.split("/", 3)
        with trio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                await trio.lowlevel.checkpoint()
                if route != "tokens" or self.killed:  # polls would take most of the stops
                    self.risk()
                status, answer = await self._servers[host](route, body)
            except OSError as error:
                raise httpx.ConnectError(str(error)) from None
            finally:
                self._requests.discard(scope)
        if scope.cancelled_caught:
            raise httpx.ReadError("the process is dead")
        content = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        return _Response(status, content, url)

    async def _blocking(self, work: Callable[[], Result]) -> Result:
        """Like a thread, it cannot be cancelled once it has begun."""
        await trio.lowlevel.checkpoint()
        await self._dawdle()
        self.risk()
        result = work()
        await self._dawdle()
        self.risk()
        return result

    async def _dawdle(self) -> None:
        if not self.killed and self._state.happens("slow_io"):
            with trio.CancelScope(shield=True):
                await trio.sleep(self._state.chance.expovariate(1))


class _Client:
    """As much of httpx's client as dart uses."""

    def __init__(self, sim_runtime: SimulatedRuntime) -> None:
        self._sim_runtime = sim_runtime

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def request(
        self, method: str, url: str, *, content: Any = None, json: Any = None, **_: object
    ) -> _Response:
        if content is not None:
            json = msgspec.json.decode(b"".join([piece async for piece in content]))
        return await self._sim_runtime.request(url, json)


def _passing_database_error() -> sqlite3.Error:
    error = sqlite3.OperationalError("the database is not answering")
    error.sqlite_errorname = "SQLITE_BUSY"
    return error
