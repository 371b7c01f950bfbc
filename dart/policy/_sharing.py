"""GPUs that vLLM and the learner both use. vLLM sleeps for as long as the learner has them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import anyio
import httpx

from dart._support.http import open_client
from dart.actors import Fault, Signal
from dart.policy._server_client import ServerClient

_SLEEP = "/sleep?level=1&mode=wait"
"""Level 1 keeps the weights and the adapters, in host memory."""
_TRIES_TO_SLEEP = 5


class _Gate:
    """Any number of tasks may be inside, until one closes it and waits for them to leave."""

    def __init__(self) -> None:
        self.is_closed = False
        self._inside = 0
        self._waiting = 0
        self._changed = Signal()

    @asynccontextmanager
    async def enter(self) -> AsyncIterator[None]:
        self._waiting += 1
        try:
            while self.is_closed:
                await self._changed.subscribe().wait()
        finally:
            self._waiting -= 1
            self._changed.notify()
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
            self._changed.notify()

    async def close(self) -> None:
        while self._waiting and not self.is_closed:  # those who waited last time go first
            await self._changed.subscribe().wait()
        self.is_closed = True
        while self._inside:
            await self._changed.subscribe().wait()

    def open(self) -> None:
        self.is_closed = False
        self._changed.notify()


class SharedGpus:
    """Whose turn it is. Work waits at a gate before any of its own deadlines begins.

    The waits end because what they wait for has deadlines: a request, an episode or an update.
    """

    def __init__(self) -> None:
        self.sessions = _Gate()
        """For work whose clock goes on between requests, such as an own agent's episode."""
        self.requests = _Gate()
        """For the requests to a server that sleeps, and for its start."""
        self._servers: list[SleepingClient] = []

    @contextmanager
    def server(self, url: str, api_key: str, timeout: float) -> Iterator[ServerClient]:
        """Give the client of a server that takes turns, for as long as that server runs."""
        server = SleepingClient(url, api_key, timeout, self.requests)
        self._servers.append(server)
        try:
            yield server
        finally:
            self._servers.remove(server)

    async def take(self) -> None:
        """Return once the servers have left the GPUs. `give_back` must follow, come what may."""
        await self.sessions.close()
        await self.requests.close()
        async with open_client() as client:
            for server in list(self._servers):
                await self._put_to_sleep(server, client)

    def give_back(self) -> None:
        """The learner has left the GPUs. Each server wakes with its next request."""
        self.requests.open()
        self.sessions.open()

    async def _put_to_sleep(self, server: "SleepingClient", client: httpx.AsyncClient) -> None:
        """A server that has just died frees its GPU as well, once its end has been noticed."""
        for tries_left in reversed(range(_TRIES_TO_SLEEP)):
            if server not in self._servers:
                return
            try:
                return await server.sleep(client)
            except Fault as fault:
                if not tries_left:
                    message = f"{server} did not make room for the learner. Give each its own GPU."
                    raise Fault(message, boundary="policy") from fault
            await anyio.sleep(1)


class SleepingClient(ServerClient):
    """Its requests wait for the servers' turn, and the first of them wakes the server."""

    def __init__(self, url: str, api_key: str, timeout: float, gate: _Gate) -> None:
        super().__init__(url, api_key, timeout)
        self._gate = gate
        self._is_asleep = False
        self._may_be_asleep = False
        """Also true while the answer to falling asleep or to waking is missing."""
        self._waking = anyio.Lock()

    async def sleep(self, client: httpx.AsyncClient) -> None:
        if not self._is_asleep:
            self._may_be_asleep = True
            await super().send(client, _SLEEP, [b"{}"])
            self._is_asleep = True

    async def send(self, client: httpx.AsyncClient, route: str, pieces: list[bytes]) -> bytes:
        async with self._gate.enter():
            async with self._waking:
                if self._may_be_asleep:
                    self._is_asleep = False
                    await super().send(client, "/wake_up", [b"{}"])
                    self._may_be_asleep = False
            return await super().send(client, route, pieces)
