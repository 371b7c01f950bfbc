"""One model server, and the one place where its failures become errors."""

import ssl
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import httpx
import msgspec

from dart.actors import Fault, deadline
from dart.policy._protocol import (
    ContextFull,
    Sample,
    decode_chat,
    error_message,
    is_context_full,
)

_LOAD = "/v1/load_lora_adapter"
_CONNECT_TIMEOUT = 10
_KEEPALIVE = 3  # vLLM closes idle connections after 5 s
_LORA_FLAGS = "Start vLLM with --enable-lora and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1."


@dataclass(frozen=True)
class Weights:
    version: int
    name: str
    """What a request puts in `model`."""
    adapter: Path | None = None


class _Refused(Fault):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message, boundary="policy", retryable=status >= 500 or status == 429)
        self.status = status


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow enough to stall the loop if each client made one


def open_client(urls: Sequence[str]) -> httpx.AsyncClient:
    """Each episode has its own, because one shared pool costs time in the square of its size."""
    local = [
        host
        for host in (urlsplit(url).hostname or "" for url in urls)
        if host in ("localhost", "::1") or host.startswith("127.")
    ]
    return httpx.AsyncClient(
        verify=_tls(),
        trust_env=len(local) < len(urls),
        mounts={f"all://[{host}]" if ":" in host else f"all://{host}": None for host in local},
        timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
        limits=httpx.Limits(keepalive_expiry=_KEEPALIVE),
    )


class Replica:
    def __init__(self, url: str, api_key: str, timeout: float) -> None:
        self.url = url.rstrip("/").removesuffix("/v1")
        self.sessions = 0
        self.healthy = True
        """Whether its last answer was a good one."""
        self.adapters: set[str] = set()
        self._api_key = api_key
        self._timeout = timeout
        self._loading = anyio.Lock()

    async def chat(self, client: httpx.AsyncClient, weights: Weights, body: list[bytes]) -> Sample:
        await self.load(client, weights)
        try:
            reply = await self._post(client, "/v1/chat/completions", body)
        except _Refused as refusal:
            if refusal.status != 404:
                raise
            if weights.adapter is None:
                raise self._fault(f"{refusal} Check policy.model and policy.urls.") from None
            self.adapters.discard(weights.name)  # a restarted server has forgotten it
            await self.load(client, weights)
            reply = await self._post(client, "/v1/chat/completions", body)
        try:
            return decode_chat(reply)
        except ValueError as error:
            raise self._fault(f"{self} answered, but {error}", retryable=True) from None

    async def load(self, client: httpx.AsyncClient, weights: Weights) -> None:
        if weights.adapter is None or weights.name in self.adapters:
            return
        body = msgspec.json.encode({"lora_name": weights.name, "lora_path": str(weights.adapter)})
        with deadline(self._timeout, f"loading {weights.name} on {self}", boundary="policy"):
            async with self._loading:
                try:
                    if weights.name not in self.adapters:
                        await self._post(client, _LOAD, [body])
                except _Refused as refusal:
                    if refusal.status == 404:
                        advice = f"The server must be able to read {weights.adapter}."
                        raise self._fault(f"{refusal} {advice} {_LORA_FLAGS}") from None
                    # The name holds a hash of the weights, so these are the right ones.
                    if "already been loaded" not in str(refusal):
                        raise
                self.adapters.add(weights.name)

    async def unload(self, client: httpx.AsyncClient, name: str) -> None:
        with suppress(Fault):  # at worst it keeps a name that nothing asks for
            async with self._loading:
                self.adapters.discard(name)
                body = msgspec.json.encode({"lora_name": name})
                await self._post(client, "/v1/unload_lora_adapter", [body])

    async def require_adapter_route(self, client: httpx.AsyncClient) -> None:
        try:
            await self._post(client, _LOAD, [b"{}"])
        except _Refused as refusal:
            if refusal.status in (404, 405):
                raise self._fault(f"{self} cannot load adapters. {_LORA_FLAGS}") from None

    def __str__(self) -> str:
        return f"the model server at {self.url}"

    async def _post(self, client: httpx.AsyncClient, route: str, pieces: list[bytes]) -> bytes:
        headers = {"content-type": "application/json", "content-length": str(sum(map(len, pieces)))}
        if self._api_key:
            headers["authorization"] = f"Bearer {self._api_key}"
        try:
            with deadline(self._timeout, f"{route} on {self}", boundary="policy"):
                reply = await client.post(self.url + route, content=_Body(pieces), headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise self._fault(
                f"cannot connect to {self} ({str(error) or 'timed out'}). "
                "Start it, or correct policy.urls.",
                retryable=True,
            ) from None
        except httpx.HTTPError as error:
            reason = f"{type(error).__name__} {error}".strip()
            raise self._fault(f"lost the connection to {self} ({reason})", retryable=True) from None
        if reply.status_code == 200:
            return reply.content
        said = error_message(self._redact(reply.content))
        if is_context_full(reply.status_code, said):
            raise ContextFull(said, boundary="policy", retryable=False)
        advice = " Check policy.api_key." if reply.status_code in (401, 403) else ""
        raise _Refused(f"{self} answered {reply.status_code}: {said}{advice}", reply.status_code)

    def _redact(self, body: bytes) -> bytes:
        return body.replace(self._api_key.encode(), b"***") if self._api_key else body

    @staticmethod
    def _fault(message: str, *, retryable: bool = False) -> Fault:
        return Fault(message, boundary="policy", retryable=retryable)


class _Body:
    """Not a generator, which trio would complain of when a request is cancelled half-way."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = iter(pieces)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if (piece := next(self._pieces, None)) is None:
            raise StopAsyncIteration
        return piece
