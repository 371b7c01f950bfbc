"""The current weights, and each episode's calls to the servers that hold them."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

import anyio
import httpx

from dart.actors import Fault, LeasePool, Signal
from dart.config import Config
from dart.policy._checkpoint import require_whole
from dart.policy._endpoint import unfit
from dart.policy._probe import probe, require_trainable
from dart.policy._protocol import ContextFull, Sample, encode_chat
from dart.policy._replica import ReloadFailed, Replica, Weights
from dart.policy._servers import Servers, not_running
from dart.records import Message

_RETRY_DELAYS = (0.1, 0.5, 2)


@dataclass(frozen=True)
class Call:
    sample: Sample
    version: int
    started_at: float
    ended_at: float


class Policy:
    def __init__(self, config: Config) -> None:
        self._config = config
        self.slots = LeasePool(config.policy.max_concurrent)
        self.base = self.current = Weights(0, config.policy.model)
        self.published = Signal()
        self.servers = Servers(config, self.base, self._newest)
        self._rolling_out: Weights | None = None

    async def check(self) -> None:
        """Raise unless some server generates with the current weights."""
        failure = not_running()
        async with self.servers.client() as client:
            for replica in sorted(self.servers.replicas, key=lambda one: not one.healthy):
                try:
                    await probe(self._config, client, replica, self._newest)
                    return
                except Fault as fault:
                    failure = fault
        raise failure

    async def publish(self, weights: Weights) -> None:
        """Load the weights on one server after another, while the others serve.

        One server is enough. Those that were down load them before their next request.
        """
        if weights.checkpoint:
            await anyio.to_thread.run_sync(require_whole, weights.checkpoint, self.base.name)
        replicas, failures, self._rolling_out = self.servers.replicas, [], weights
        async with self.servers.client() as client:
            try:
                for replica in replicas:
                    try:
                        await replica.load(client, lambda _: weights)
                    except ReloadFailed:
                        raise  # it would break the next server too
                    except Fault as fault:
                        replica.healthy = False
                        failures.append(fault)
            finally:
                self._rolling_out = None
            if len(failures) == len(replicas):
                raise failures[0] if failures else not_running()
            self.current = weights
            self.published.notify()
            for replica in replicas:
                if replica.healthy:
                    await replica.unload_all_but(client, weights)

    @asynccontextmanager
    async def session(self, pinned: Weights | None = None) -> AsyncIterator["Session"]:
        """For one episode. Unless `pinned`, each call takes the newest weights."""
        async with self.servers.client() as client:
            session = Session(self, client, pinned)
            try:
                yield session
            finally:
                session._move_to(None)

    def _newest(self, holds: Weights | None) -> Weights:
        """A server that took a checkpoint whose roll-out then failed goes back to `current`."""
        return holds if holds and holds == self._rolling_out else self.current


class Session:
    """Stays with one server, whose cache holds the episode's prompt, until that one fails."""

    def __init__(self, policy: Policy, client: httpx.AsyncClient, pinned: Weights | None) -> None:
        self._policy = policy
        self._client = client
        self._pinned = pinned
        self._replica: Replica | None = None
        self._failures: Counter[Replica] = Counter()

    async def sample(
        self, prompt: Sequence[Message], images: Mapping[str, bytes], seed: int, temperature: float
    ) -> Call:
        """`images` holds what `encode_image` gave for each image of the prompt, by hash."""
        policy, max_tokens = self._policy, self._policy._config.policy.max_tokens

        def body_for(model: str) -> list[bytes]:
            return encode_chat(
                prompt,
                images,
                model=model,
                seed=seed,
                temperature=temperature,
                max_tokens=max_tokens,
            )

        delays = [0.0] * (len(policy.servers.replicas) - 1) + list(_RETRY_DELAYS)
        while True:
            await policy.servers.wait_for_one()
            try:
                async with policy.slots.lease():
                    return await self._call(body_for)
            except Fault as fault:
                if isinstance(fault, ContextFull) or not (delays and self._replica):
                    raise
                self._replica.healthy = False
                self._failures[self._replica] += 1
                self._move_to(None)
                # What one server refuses for good, another may still do.
                if not fault.retryable and all(map(self._failures.get, policy.servers.replicas)):
                    raise
            await anyio.sleep(delays.pop(0))

    async def _call(self, body_for: Callable[[str], list[bytes]]) -> Call:
        policy, replica, started_at = self._policy, self._choose(), time.time()
        choose = self._pinned_weights if self._pinned else policy._newest
        sample, weights = await replica.chat(self._client, choose, body_for)
        require_trainable(policy._config, sample, replica)
        replica.healthy = True
        return Call(sample, weights.version, started_at, time.time())

    def _pinned_weights(self, holds: Weights | None) -> Weights:
        """Swapping full weights back for one episode would stall all the others."""
        pinned, base = self._pinned, self._policy.base
        assert pinned is not None
        if pinned.full_part(base) != self._policy._newest(holds).full_part(base):
            raise unfit(f"version {pinned.version} is no longer served")
        return pinned

    def _choose(self) -> Replica:
        replicas = self._policy.servers.replicas
        if self._replica is None or self._replica not in replicas or self._replica.swapping:
            self._move_to(min(replicas, key=self._reluctance, default=None))
        if self._replica is None:
            raise not_running()
        return self._replica

    def _reluctance(self, replica: Replica) -> tuple[int, bool, bool, int]:
        # One episode at a time tries a failed server, so that its return is noticed.
        on_trial = not replica.healthy and replica.sessions > 0
        return self._failures[replica], replica.swapping, on_trial, replica.sessions

    def _move_to(self, replica: Replica | None) -> None:
        if self._replica:
            self._replica.sessions -= 1
        if replica:
            replica.sessions += 1
        self._replica = replica
