"""The gateway's endpoint, where a key names an episode and expires with it."""

import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import anyio
import msgspec
from anyio.abc import TaskStatus

from dart._support.serving import Request, Response, catch_up, serve_http
from dart.actors import Fault, deadline
from dart.gateway._calls import EpisodeCalls
from dart.gateway._faults import BadRequest
from dart.gateway._protocols import Endpoint
from dart.gateway.dialects import CHAT, MESSAGES, RESPONSES, Dialect, Refusal, stored_state
from dart.rollout import Exhausted

_DIALECTS = {"/v1/chat/completions": CHAT, "/v1/responses": RESPONSES, "/v1/messages": MESSAGES}
_COUNT = "/v1/messages/count_tokens"
_ROUTES = ", ".join([*_DIALECTS, _COUNT])
_STORED = ("/v1/conversations", "/v1/responses/", "/v1/files")
_CATCH_UP_SECONDS = 60
_NO_EPISODE = Refusal(401, "invalid_api_key", "This key names no episode that is under way.")


class GatewayServer:
    """Serves each dialect's route on loopback, and hands each request to its episode."""

    def __init__(self, model: str) -> None:
        self._model = {"id": model, "object": "model", "created": 0, "owned_by": "dart"}
        self._port = 0
        """Zero while it is not listening."""
        self._episodes: dict[bytes, EpisodeCalls] = {}
        """By the key's hash, so that the time of a look-up says nothing about a key."""

    async def serve(self, *, task_status: TaskStatus[None]) -> None:
        """Listen until cancelled. The episodes that are under way then become faults."""
        try:
            async with anyio.create_task_group() as tasks:
                serve = partial(serve_http, on_overload=self._fail_for_overload)
                self._port = await tasks.start(serve, self._handle, self._guard)
                task_status.started()
        finally:
            self._port = 0
            for calls in self._episodes.values():
                calls.fail(_down())

    def check(self) -> None:
        """Raise while the server is not listening."""
        if not self._port:
            raise _down()

    @asynccontextmanager
    async def admit(self, calls: EpisodeCalls, key: str) -> AsyncIterator[Endpoint]:
        """Give an episode an endpoint, at which `key` works until the block is left."""
        self.check()
        key_hash = _hashed(key)
        self._episodes[key_hash] = calls
        try:
            yield Endpoint(f"http://127.0.0.1:{self._port}/v1", key)
            await calls.close()
            await self._find_unread_calls(calls)
        finally:
            del self._episodes[key_hash]
            await calls.close()

    async def _find_unread_calls(self, calls: EpisodeCalls) -> None:
        """An agent can send a call, give up and end, all before a late gateway reads it."""
        if calls.failed.is_set():
            return
        try:
            with deadline(_CATCH_UP_SECONDS, "reading the agent's last calls", boundary="gateway"):
                await catch_up(self._port)
        except (OSError, anyio.BrokenResourceError, anyio.EndOfStream) as error:
            raise Fault("the gateway took no connection", boundary="gateway") from error

    def _fail_for_overload(self, reason: str) -> None:
        """A connection that was not read could be any episode's."""
        for calls in self._episodes.values():
            calls.fail(Exhausted(f"the gateway could not take a connection: {reason}"))

    def _calls_of(self, request: Request) -> EpisodeCalls | None:
        bearer = request.headers.get("authorization", "")[len("Bearer ") :]
        api_key = request.headers.get("x-api-key", "")
        return self._episodes.get(_hashed(bearer)) or self._episodes.get(_hashed(api_key))

    def _guard(self, request: Request) -> Response | None:
        """Refuse a stranger's request before its body is read, and announce an episode's."""
        calls = self._calls_of(request)
        if calls is None:
            return _dialect_of(request).refuse(_NO_EPISODE)
        if request.method == "POST":
            calls.expect(request)
        return None

    async def _handle(self, request: Request) -> Response:
        answer = await self._route(request)
        return _dialect_of(request).refuse(answer) if isinstance(answer, Refusal) else answer

    async def _route(self, request: Request) -> Response | Refusal:
        calls = self._calls_of(request)
        if calls is None:
            return _NO_EPISODE
        path = _path_of(request)
        if request.method == "POST" and path in (*_DIALECTS, _COUNT):
            return await calls.answer(request, _dialect_of(request), only_count=path == _COUNT)
        if request.method == "POST" and path.startswith(_STORED):
            return calls.fail(stored_state(path[:80]))
        if request.method == "POST":
            return calls.fail(
                BadRequest(
                    f"the agent called {path[:80]}, and the gateway has only {_ROUTES}. "
                    "Make it use one of those, or give that client a server of its own."
                )
            )
        if path == "/v1/models":
            return Response(200, msgspec.json.encode({"object": "list", "data": [self._model]}))
        if path.startswith("/v1/models/"):
            return Response(200, msgspec.json.encode(self._model))
        return Refusal(404, "unknown_url", f"The gateway has {_ROUTES} and /v1/models.")


def _path_of(request: Request) -> str:
    """Some clients add /v1 to their base URL and some do not, and one URL has to serve all."""
    return "/v1" + re.sub(r"^(/v1\b)*", "", request.path.replace("//", "/").rstrip("/"))


def _dialect_of(request: Request) -> Dialect:
    path = _path_of(request)
    if path in _DIALECTS:
        return _DIALECTS[path]
    is_anthropic = path.startswith("/v1/messages/") or "anthropic-version" in request.headers
    return MESSAGES if is_anthropic else CHAT


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


def _down() -> Fault:
    return Fault("the gateway is not running", boundary="gateway")
