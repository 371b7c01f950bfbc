"""The current weights, the servers that hold them, and each episode's calls to those."""

import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import anyio
import httpx
from anyio.abc import TaskStatus

from dart.actors import Fault, LeasePool, Signal, watchdog
from dart.config import Config
from dart.policy._protocol import Sample, encode_chat
from dart.policy._replica import Replica, Weights, open_client
from dart.policy.embedded import open_embedded_server
from dart.records import Message

_RETRY_DELAYS = (0.1, 0.5, 2)
_RECHECK_SECONDS = 5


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
        self._replicas: list[Replica] = []
        self._users: Counter[str] = Counter()

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Ready once every server has generated a token."""
        settings = self._config.policy
        async with self._open_servers() as (urls, api_key):
            replicas = [Replica(url, api_key, settings.timeout) for url in urls]
            async with self._client() as client:
                for replica in replicas:
                    await self._probe(client, replica, self.base)
                    if self._config.train:
                        await replica.require_adapter_route(client)
            self._replicas = replicas
            try:
                task_status.started()
                if settings.urls:
                    await anyio.sleep_forever()
                recheck = partial(self._recheck, replicas[0])
                await watchdog("the model server", recheck, interval=_RECHECK_SECONDS, misses=2)
            finally:
                self._replicas = []

    async def check(self) -> None:
        """Raise unless some server generates with the current weights."""
        failure = _not_running()
        async with self._client() as client:
            for replica in sorted(self._replicas, key=lambda one: not one.healthy):
                try:
                    with self._using(self.current) as weights:
                        return await self._probe(client, replica, weights)
                except Fault as fault:
                    failure = fault
        raise failure

    async def publish(self, weights: Weights) -> None:
        """Load the weights on one server after another, then sample from them.

        One server is enough. The others load them before their next request.
        """
        replicas, failures = self._replicas, []
        async with self._client() as client:
            for replica in replicas:
                try:
                    await replica.load(client, weights)
                except Fault as fault:
                    replica.healthy = False
                    failures.append(fault)
            if len(failures) == len(replicas):
                raise failures[0] if failures else _not_running()
            self.current = weights
            self.published.notify()
            for replica in replicas:
                for name in sorted(replica.adapters - {weights.name}):
                    if replica.healthy and not self._users[name]:
                        await replica.unload(client, name)

    @asynccontextmanager
    async def session(self, pinned: Weights | None = None) -> AsyncIterator["Session"]:
        """For one episode. Unless `pinned`, each call takes the newest weights."""
        async with self._client() as client:
            session = Session(self, client, pinned)
            try:
                yield session
            finally:
                session._move_to(None)

    @asynccontextmanager
    async def _open_servers(self) -> AsyncIterator[tuple[Sequence[str], str]]:
        if self._config.policy.urls:
            yield self._config.policy.urls, self._config.policy.api_key
        else:
            async with open_embedded_server(self._config) as (url, api_key):
                yield [url], api_key

    def _client(self) -> httpx.AsyncClient:
        return open_client(self._config.policy.urls)

    @contextmanager
    def _using(self, weights: Weights) -> Iterator[Weights]:
        self._users[weights.name] += 1
        try:
            yield weights
        finally:
            self._users -= Counter([weights.name])

    async def _recheck(self, replica: Replica) -> None:
        if not replica.healthy:
            async with self._client() as client:
                await self._probe(client, replica, self.base)

    async def _probe(self, client: httpx.AsyncClient, replica: Replica, weights: Weights) -> None:
        body = encode_chat([Message("user", ("Hi",))], {}, model=weights.name, max_tokens=1)
        replica.healthy = False
        self._require_trainable(await replica.chat(client, weights, body), replica)
        replica.healthy = True

    def _require_trainable(self, sample: Sample, replica: Replica) -> None:
        if self._config.train and not sample.prompt_token_ids:
            raise Fault(
                f"{replica} does not return the prompt's token ids, which training needs. "
                "Upgrade vLLM, or remove [train] to only collect.",
                boundary="policy",
                retryable=False,
            )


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
        delays = [0.0] * (len(self._policy._replicas) - 1) + list(_RETRY_DELAYS)
        while True:
            try:
                async with self._policy.slots.lease():
                    return await self._call(prompt, images, seed, temperature)
            except Fault as fault:
                if not (fault.retryable and delays):
                    raise
                if self._replica:
                    self._replica.healthy = False
                    self._failures[self._replica] += 1
                self._move_to(None)
            await anyio.sleep(delays.pop(0))

    async def _call(
        self, prompt: Sequence[Message], images: Mapping[str, bytes], seed: int, temperature: float
    ) -> Call:
        policy, replica, started_at = self._policy, self._choose(), time.time()
        with policy._using(self._pinned or policy.current) as weights:
            body = encode_chat(
                prompt,
                images,
                model=weights.name,
                seed=seed,
                temperature=temperature,
                max_tokens=policy._config.policy.max_tokens,
            )
            sample = await replica.chat(self._client, weights, body)
        policy._require_trainable(sample, replica)
        replica.healthy = True
        return Call(sample, weights.version, started_at, time.time())

    def _choose(self) -> Replica:
        replicas = self._policy._replicas
        if not replicas:
            raise _not_running()
        if self._replica is None or self._replica not in replicas:
            self._move_to(min(replicas, key=self._reluctance))
        assert self._replica is not None
        return self._replica

    def _reluctance(self, replica: Replica) -> tuple[int, bool, int]:
        # One episode at a time tries a failed server, so that its return is noticed.
        on_trial = not replica.healthy and replica.sessions > 0
        return self._failures[replica], on_trial, replica.sessions

    def _move_to(self, replica: Replica | None) -> None:
        if self._replica:
            self._replica.sessions -= 1
        if replica:
            replica.sessions += 1
        self._replica = replica


def _not_running() -> Fault:
    return Fault("the model server is not running", boundary="policy")
