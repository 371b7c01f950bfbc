"""The current weights, and giving them to the servers."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import partial
from pathlib import Path

import httpx
import structlog
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart._support.templates import fit_system_messages
from dart.actors import Fault, LeasePool, Signal
from dart.config import Config
from dart.policy._checkpoint import require_whole
from dart.policy._probe import probe
from dart.policy._protocol import Completion, encode_chat, template_setting
from dart.policy._replica import ReloadFailed, Replica, Weights
from dart.policy._servers import Servers, not_running
from dart.policy._session import Session
from dart.policy._turns import Turns
from dart.records import Message


class Policy:
    def __init__(
        self, config: Config, *, may_reload: bool = False, log: FilteringBoundLogger | None = None
    ) -> None:
        self._config = config
        self._full = may_reload or bool(config.train and config.train.weights == "full")
        self._turns = Turns()
        self.slots = LeasePool(config.policy.max_concurrent)
        served = config.policy.model if config.policy.urls else config.model_to_load
        self.base = self.current = Weights(0, served)
        self.published = Signal()
        log = log or structlog.wrap_logger(structlog.ReturnLogger())
        self.servers = Servers(config, self.base, self._newest, log, may_reload=self._full)
        self._rolling_out: Weights | None = None

    def trained(self, version: int, name: str, folder: Path) -> Weights:
        """The weights that this run's learner wrote to `folder`."""
        return (
            Weights(version, name, None, folder) if self._full else Weights(version, name, folder)
        )

    async def check(self) -> None:
        """Raise unless some server generates with the current weights. Sleeping is no outage."""
        shared = self.servers.shared_gpus
        if shared and shared.sessions.is_closed:
            return
        async with shared.sessions.enter() if shared else nullcontext():
            await self._check()

    async def _check(self) -> None:
        failure = not_running()
        async with self.servers.client() as client:
            for replica in sorted(self.servers.replicas, key=_soundest_first):
                try:
                    await probe(self._config, client, replica, self._newest)
                    return
                except Fault as fault:
                    replica.doubt()
                    failure = fault
        raise failure

    async def publish(self, weights: Weights) -> dict[str, tuple[float, float]]:
        """Load the weights on one server after another, while the others serve.

        One server is enough. Those that are in doubt or down load them before their next request.
        Gives the start and the end of each server's load.
        """
        if weights.checkpoint:
            await runtime().on_disk(partial(require_whole, weights.checkpoint, self.base.name))
        async with self._turn_of(weights), self.servers.client() as client:
            self._rolling_out = weights
            try:
                loads = await self._roll_out(client, weights)
            finally:
                self._rolling_out = None
            self.current = weights
            self.published.notify()
            for replica in self.servers.replicas:
                if replica.healthy and replica.name in loads:
                    await replica.unload_all_but(client, weights)
        return loads

    async def _roll_out(
        self, client: httpx.AsyncClient, weights: Weights
    ) -> dict[str, tuple[float, float]]:
        """A server in doubt is tried only if no other takes the weights."""
        loads: dict[str, tuple[float, float]] = {}
        failures = []
        waiting = list(self.servers.replicas)
        while waiting:
            replica = min(waiting, key=lambda one: (one.left_out, one.in_doubt))
            waiting.remove(replica)
            if loads and replica.in_doubt:
                break
            try:
                began = runtime().now()
                await replica.load(client, lambda _: weights)
                loads[replica.name] = began, runtime().now()
            except ReloadFailed:
                raise  # it would break the next server too
            except Fault as fault:
                self.servers.standby.leave_out(replica, fault)
                failures.append(fault)
        if not loads:
            raise failures[0] if failures else not_running()
        return loads

    async def ask(
        self,
        replica: Replica,
        weights: Weights,
        prompt: Sequence[Message],
        images: Mapping[str, bytes],
        seed: int,
    ) -> Completion:
        """One call to one server, with no second try."""
        policy = self._config.policy
        settings = {"seed": seed, "temperature": 1, "max_tokens": policy.max_tokens}
        shown = fit_system_messages(prompt, replica.system_role, Message)

        def body_for(model: str) -> list[bytes]:
            return encode_chat(
                shown, images, model=model, **settings, **template_setting(policy.template)
            )

        async with self.servers.client() as client:
            return (await replica.chat(client, lambda _: weights, body_for))[0]

    @asynccontextmanager
    async def session(self, pinned: Weights | None = None) -> AsyncIterator[Session]:
        """For one episode. Unless `pinned`, each call takes the newest weights."""
        shared = self.servers.shared_gpus
        runs_unbroken = shared.sessions.enter() if shared and self._config.uses_gateway else None
        async with (
            self._turn_of(pinned),
            runs_unbroken or nullcontext(),
            self.servers.client() as client,
        ):
            choose = (lambda _: pinned) if pinned else self._newest
            session = Session(self._config, self.servers, self.slots, client, choose)
            try:
                yield session
            finally:
                session.move_to(None)

    def _newest(self, holds: Weights | None) -> Weights:
        """A server that took a checkpoint whose roll-out then failed goes back to `current`."""
        if self._rolling_out:
            return holds if holds and holds == self._rolling_out else self.current
        return self._turns.weights or self.current

    def _turn_of(self, weights: Weights | None) -> AbstractAsyncContextManager[None]:
        if weights and (self._full or weights.checkpoint or self.current.checkpoint):
            return self._turns.take(weights)
        return nullcontext()


def _soundest_first(replica: Replica) -> tuple[bool, bool]:
    return replica.in_doubt, not replica.healthy
