"""An HTTP/1.1 server on loopback that runs on any event loop, and takes over no signal or log."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from urllib.parse import parse_qsl

import anyio
import h11
from anyio.abc import SocketAttribute, SocketStream, TaskStatus

MAX_BODY_MIB = 64
_MAX_CONNECTIONS = 4096
_QUIET_SECONDS = 120  # longer than clients keep an idle connection


@dataclass
class Request:
    method: str
    path: str
    """Still percent-encoded."""
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes | None = b""
    """None if it is over the limit."""


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response]]
Guard = Callable[[Request], Response | None]


async def serve_http(
    handle: Handler, guard: Guard, port: int = 0, *, task_status: TaskStatus[int]
) -> None:
    """`guard` may refuse a request before its body is read. Leaving cancels `handle`."""
    async with await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port) as listener:
        task_status.started(listener.extra(SocketAttribute.local_port))
        await listener.serve(partial(_serve_one, handle, guard, anyio.Semaphore(_MAX_CONNECTIONS)))


async def _serve_one(
    handle: Handler, guard: Guard, room: anyio.Semaphore, stream: SocketStream
) -> None:
    broken = (anyio.BrokenResourceError, anyio.EndOfStream, h11.ProtocolError, OSError)
    async with stream:
        if room.value:
            async with room:
                with suppress(*broken):  # TimeoutError is an OSError
                    await _Connection(stream).serve(handle, guard)


class _Connection:
    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._http = h11.Connection(h11.SERVER)

    async def serve(self, handle: Handler, guard: Guard) -> None:
        while isinstance(head := await self._next_event(), h11.Request):
            path, _, query = head.target.decode("latin-1").partition("?")
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            request = Request(head.method.decode(), path, dict(parse_qsl(query)), headers)
            if response := guard(request):
                await self._send(request, response)
                await self._read_body(keep=False)  # closing on unread bytes would lose the answer
                return
            if self._http.they_are_waiting_for_100_continue:
                await self._write(h11.InformationalResponse(status_code=100, headers=[]))
            request.body = await self._read_body(keep=True)
            if (response := await self._unless_left(handle, request)) is None:
                return
            await self._send(request, response)
            self._http.start_next_cycle()

    async def _read_body(self, *, keep: bool) -> bytes | None:
        body, size = bytearray(), 0
        while isinstance(event := await self._next_event(), h11.Data):
            if (size := size + len(event.data)) > MAX_BODY_MIB * 2**20:
                return None
            body += event.data if keep else b""
        return bytes(body)

    async def _unless_left(self, handle: Handler, request: Request) -> Response | None:
        async def watch() -> None:
            try:
                self._http.receive_data(await self._stream.receive())  # the next request's start
            except (anyio.EndOfStream, anyio.BrokenResourceError):
                tasks.cancel_scope.cancel()

        response = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            response = await handle(request)
            tasks.cancel_scope.cancel()
        return response

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            with anyio.fail_after(_QUIET_SECONDS):
                self._http.receive_data(await self._stream.receive())
        return event

    async def _send(self, request: Request, response: Response) -> None:
        headers = {"content-type": response.content_type, "content-length": str(len(response.body))}
        head = h11.Response(
            status_code=response.status,
            reason=HTTPStatus(response.status).phrase,
            headers=[*headers.items(), *response.headers.items()],
        )
        body = [] if request.method == "HEAD" else [h11.Data(response.body)]
        await self._write(head, *body, h11.EndOfMessage())

    async def _write(self, *events: h11.Event) -> None:
        with anyio.fail_after(_QUIET_SECONDS):
            await self._stream.send(b"".join(self._http.send(event) or b"" for event in events))
