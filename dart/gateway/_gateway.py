"""The OpenAI-compatible endpoint, where a key names an episode and expires with it."""

import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import msgspec
from anyio.abc import TaskStatus

from dart._support.serving import Request, Response, serve_http
from dart.actors import Fault
from dart.gateway._calls import Calls
from dart.gateway._faults import BadRequest
from dart.gateway._protocols import Endpoint
from dart.gateway._replies import refusal

_CHAT = "/v1/chat/completions"
_NO_EPISODE = refusal(401, "invalid_api_key", "This key names no episode that is under way.")


class Gateway:
    def __init__(self, model: str) -> None:
        self._model = {"id": model, "object": "model", "created": 0, "owned_by": "dart"}
        self._url = ""
        self._episodes: dict[bytes, Calls] = {}
        """By the key's hash, so that the time of a look-up says nothing about a key."""

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        try:
            async with anyio.create_task_group() as tasks:
                port = await tasks.start(serve_http, self._handle, self._guard)
                self._url = f"http://127.0.0.1:{port}/v1"
                task_status.started()
        finally:
            self._url = ""
            for calls in self._episodes.values():
                calls.fail(_down())

    def check(self) -> None:
        if not self._url:
            raise _down()

    @asynccontextmanager
    async def admit(self, calls: Calls) -> AsyncIterator[Endpoint]:
        self.check()
        key = f"dart-{secrets.token_urlsafe(32)}"
        self._episodes[name := _hashed(key)] = calls
        try:
            yield Endpoint(self._url, key)
        finally:
            del self._episodes[name]
            await calls.close()

    def _calls_of(self, request: Request) -> Calls | None:
        return self._episodes.get(_hashed(request.headers.get("authorization", "")[7:]))

    def _guard(self, request: Request) -> Response | None:
        return None if self._calls_of(request) else _NO_EPISODE

    async def _handle(self, request: Request) -> Response:
        if (calls := self._calls_of(request)) is None:
            return _NO_EPISODE
        path = request.path.replace("//", "/").rstrip("/")
        if request.method == "POST" and path == _CHAT:
            return await calls.answer(request.body)
        if request.method == "POST":
            return calls.fail(
                BadRequest(
                    f"the agent called {path[:80]}, and the gateway has only {_CHAT}. "
                    "Make it use chat completions, or give that client a server of its own."
                )
            )
        if path == "/v1/models":
            return Response(200, msgspec.json.encode({"object": "list", "data": [self._model]}))
        if path.startswith("/v1/models/"):
            return Response(200, msgspec.json.encode(self._model))
        return refusal(404, "unknown_url", f"The gateway has {_CHAT} and /v1/models.")


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _down() -> Fault:
    return Fault("the gateway is not running", boundary="gateway")
