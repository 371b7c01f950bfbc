"""Keeps the list of working model servers: the user's, a vLLM fleet or the embedded one."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import anyio
import httpx
import msgspec
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.http import open_client
from dart.actors import Child, ChildEvent, Fault, RestartBudget, Signal, Supervisor, watchdog
from dart.config import Config
from dart.config._gpus import gpus_in_turns
from dart.policy._probe import examine, probe
from dart.policy._replica import Choose, Replica, Weights
from dart.policy._server_client import ServerClient
from dart.policy._sharing import SharedGpus
from dart.policy._standby import Standby
from dart.policy._vllm import gpu_sets, open_vllm, set_name
from dart.policy.embedded import open_embedded_server

Opener = Callable[[], AbstractAsyncContextManager[ServerClient]]

_BUDGET = RestartBudget(restarts=3, window=3600)
_RECHECK_SECONDS = 5
_START_SLACK = 3600


class Servers:
    def __init__(
        self,
        config: Config,
        base: Weights,
        newest: Choose,
        log: FilteringBoundLogger,
        *,
        may_reload: bool,
    ) -> None:
        self.replicas: list[Replica] = []
        self.standby = Standby(self._probe, log)
        self.shared_gpus = SharedGpus() if gpus_in_turns(config) else None
        self._config = config
        self._log = log
        self._has_warned = False
        self._base = base
        self._newest = newest
        self._may_reload = may_reload
        self._joined = Signal()

    def client(self) -> httpx.AsyncClient:
        return open_client(self._config.policy.urls)

    async def serve(
        self, on_event: Callable[[ChildEvent], None] | None = None, *, task_status: TaskStatus[None]
    ) -> None:
        """Ready once every server has generated. Each of dart's own has its own restart budget."""
        config, policy = self._config, self._config.policy
        if policy.urls:
            self.replicas = [(await self.examine(url, policy.api_key))[0] for url in policy.urls]
            async with anyio.create_task_group() as watches:
                if len(self.replicas) > 1:
                    for replica in self.replicas:
                        watches.start_soon(self.standby.watch, replica)
                task_status.started()
                await anyio.sleep_forever()
        openers: dict[str, Opener] = {
            set_name(gpus): partial(self._open_vllm, gpus) for gpus in gpu_sets(config)
        } or {"model server": self._open_embedded_server}
        limit = policy.start_timeout + _START_SLACK
        if self.shared_gpus and config.train:  # a restart waits for the learner's turn to end
            limit += config.train.timeout
        async with anyio.create_task_group() as lives:
            async with anyio.create_task_group() as starts:
                for name, opener in openers.items():
                    child = Child(name, partial(self._run, name, opener), start_timeout=limit)
                    starts.start_soon(
                        lives.start, Supervisor([child], budget=_BUDGET, on_event=on_event)
                    )
            task_status.started()

    async def examine(self, url: str, api_key: str) -> tuple[Replica, bool]:
        """A working replica, and whether it returns what training needs."""
        return await self._examine(ServerClient(url, api_key, self._config.policy.timeout))

    async def _examine(self, server_client: ServerClient) -> tuple[Replica, bool]:
        replica = Replica(server_client, self._base, may_reload=self._may_reload)
        async with self.client() as client:
            completion = await examine(self._config, client, replica, self._newest)
        if replica.unused_arguments and not self._has_warned:
            self._has_warned = True
            self._log.warning("unread_setting", message=f"{_unused_arguments(replica)}.")
        return replica, bool(completion.prompt_token_ids)

    async def describe(self, url: str) -> str:
        replica, can_train = await self.examine(url, self._config.policy.api_key)
        version = "a server"
        async with self.client() as client:
            with suppress(Fault, ValueError, KeyError):
                reply = await replica.server_client.send(client, "/version", [])
                version = f"vLLM {msgspec.json.decode(reply, type=dict[str, str])['version']}"
        ability = "returns what training needs" if can_train else "can only collect"
        if self._config.uses_gateway and not replica.takes_tools:
            ability += ". It takes no tools, so dart writes them into the prompt"
        if replica.unused_arguments:
            ability += f". {_unused_arguments(replica)}"
        return f"{version} at {url} generates with {self._base.name}, and {ability}"

    async def wait_for_one(self) -> None:
        """An episode outlasts the restart of a server that dart runs."""
        if self.shared_gpus and not self.replicas:
            async with self.shared_gpus.requests.enter():
                pass  # no server can start before the learner's turn has ended
        with anyio.move_on_after(self._config.run.outage_timeout):
            while not self.replicas:
                await self._joined.subscribe().wait()
        if not self.replicas:
            raise not_running()

    @asynccontextmanager
    async def _open_embedded_server(self) -> AsyncIterator[ServerClient]:
        async with open_embedded_server(self._config, self._log) as (url, api_key):
            yield ServerClient(url, api_key, self._config.policy.timeout)

    @asynccontextmanager
    async def _open_vllm(self, gpus: Sequence[int]) -> AsyncIterator[ServerClient]:
        timeout = self._config.policy.timeout
        if not (self.shared_gpus and gpus_in_turns(self._config).intersection(gpus)):
            async with open_vllm(self._config, gpus) as (url, api_key):
                yield ServerClient(url, api_key, timeout)
            return
        async with AsyncExitStack() as running:
            async with self.shared_gpus.requests.enter():
                url, api_key = await running.enter_async_context(open_vllm(self._config, gpus))
                server = running.enter_context(self.shared_gpus.server(url, api_key, timeout))
            yield server

    async def _run(self, name: str, opener: Opener, *, task_status: TaskStatus[None]) -> None:
        async with opener() as server_client:
            replica = (await self._examine(server_client))[0]
            replica.name = name
            self.replicas = [*self.replicas, replica]
            self._joined.notify()
            try:
                task_status.started()
                recheck = partial(self._recheck, replica)
                async with anyio.create_task_group() as watches:
                    if len(gpu_sets(self._config)) > 1:
                        watches.start_soon(self.standby.watch, replica)
                    await watchdog(name, recheck, interval=_RECHECK_SECONDS, misses=2)
            finally:
                self.replicas = [other for other in self.replicas if other is not replica]

    async def _recheck(self, replica: Replica) -> None:
        if not replica.healthy:
            await self._probe(replica)

    async def _probe(self, replica: Replica) -> None:
        async with self.client() as client:
            await probe(self._config, client, replica, self._newest)


def _unused_arguments(replica: Replica) -> str:
    names = ", ".join(replica.unused_arguments)
    return f"policy.template has {names}, which changed nothing in a trial prompt. Check the name"


def not_running() -> Fault:
    return Fault("no model server is running", boundary="policy")
