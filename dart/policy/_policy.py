"""The current weights, and each episode's calls to the servers that hold them."""

from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio
import httpx

from dart._world import world
from dart.actors import Fault, LeasePool, Signal
from dart.config import Config
from dart.policy._checkpoint import require_whole
from dart.policy._probe import probe, require_trainable
from dart.policy._protocol import ContextFull, Sample, encode_chat, is_cache_miss
from dart.policy._replica import ReloadFailed, Replica, Weights
from dart.policy._servers import Servers, not_running
from dart.policy._turns import Turns
from dart.records import Message

_RETRY_DELAYS = (0.1, 0.5, 2)


@dataclass(frozen=True)
class Call:
    sample: Sample
    version: int
    server: str
    started_at: float
    ended_at: float


class Policy:
    def __init__(self, config: Config, *, may_reload: bool = False) -> None:
        self._config = config
        self._full = may_reload or bool(config.train and config.train.weights == "full")
        self._turns = Turns()
        self.slots = LeasePool(config.policy.max_concurrent)
        self.base = self.current = Weights(0, config.policy.model)
        self.published = Signal()
        self.servers = Servers(config, self.base, self._newest, may_reload=self._full)
        self._rolling_out: Weights | None = None

    def trained(self, version: int, name: str, folder: Path) -> Weights:
        """The weights that this run's learner wrote to `folder`."""
        return (
            Weights(version, name, None, folder) if self._full else Weights(version, name, folder)
        )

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
            await world().on_disk(partial(require_whole, weights.checkpoint, self.base.name))
        async with self._turn_of(weights), self.servers.client() as client:
            replicas, failures, self._rolling_out = self.servers.replicas, [], weights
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

    async def ask(
        self,
        replica: Replica,
        weights: Weights,
        prompt: Sequence[Message],
        images: Mapping[str, bytes],
        seed: int,
    ) -> Sample:
        """One call to one server, with no second try."""
        settings = {"seed": seed, "temperature": 1, "max_tokens": self._config.policy.max_tokens}

        def body_for(model: str) -> list[bytes]:
            return encode_chat(prompt, images, model=model, **settings)

        async with self.servers.client() as client:
            return (await replica.chat(client, lambda _: weights, body_for))[0]

    @asynccontextmanager
    async def session(self, pinned: Weights | None = None) -> AsyncIterator["Session"]:
        """For one episode. Unless `pinned`, each call takes the newest weights."""
        async with self._turn_of(pinned), self.servers.client() as client:
            session = Session(self, client, pinned)
            try:
                yield session
            finally:
                session._move_to(None)

    def _newest(self, holds: Weights | None) -> Weights:
        """A server that took a checkpoint whose roll-out then failed goes back to `current`."""
        if self._rolling_out:
            return holds if holds and holds == self._rolling_out else self.current
        return self._turns.weights or self.current

    def _turn_of(self, weights: Weights | None) -> AbstractAsyncContextManager[None]:
        if weights and (self._full or weights.checkpoint or self.current.checkpoint):
            return self._turns.take(weights)
        return nullcontext()


class Session:
    """Stays with one server, whose cache holds the episode's prompt, until that one fails."""

    def __init__(self, policy: Policy, client: httpx.AsyncClient, pinned: Weights | None) -> None:
        self._policy = policy
        self._client = client
        self._pinned = pinned
        self._replica: Replica | None = None
        self._held: set[str] = set()
        """The images that its server has been sent."""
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
                self._held if self._replica and self._replica.keeps_images else None,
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
                    if not policy.servers.replicas:  # the last one died during the wait for a slot
                        continue
                    call = await self._call(body_for)
                    self._held = set(images)
                    return call
            except Fault as fault:
                if self._replica and self._held and is_cache_miss(fault):
                    self._replica.note_image_cache(hit=False)
                    self._held = set()
                    continue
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
        policy, replica, started_at = self._policy, self._choose(), world().now()
        sample, weights = await replica.chat(self._client, self._weights_for, body_for)
        require_trainable(policy._config, sample, replica)
        replica.healthy = True
        if self._held:
            replica.note_image_cache(hit=True)
        return Call(sample, weights.version, replica.name, started_at, world().now())

    def _weights_for(self, holds: Weights | None) -> Weights:
        return self._pinned or self._policy._newest(holds)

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
        self._replica, self._held = replica, set()
