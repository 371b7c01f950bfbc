"""An HTTP/1.1 server on loopback that runs on any event loop, and takes over no signal or log.

It serves the gateway, the viewer, the embedded model server and the fakes of `dart.testing`.
"""

import errno
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from urllib.parse import parse_qsl

import anyio
import h11
from anyio.abc import SocketAttribute, SocketListener, SocketStream, TaskStatus

MAX_BODY_MIB = 64
_MAX_CONNECTIONS = 4096
_QUIET_SECONDS = 120  # longer than clients keep an idle connection
_ACCEPT_AGAIN_SECONDS = 0.1
_NO_ROOM = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
# TimeoutError is an OSError.
_BROKEN = (anyio.BrokenResourceError, anyio.EndOfStream, h11.ProtocolError, OSError)


@dataclass
class Request:
    """An HTTP request. The names of its headers are in lower case."""

    method: str
    path: str
    """Still percent-encoded."""
    query: Mapping[str, str]
    headers: Mapping[str, str]
    body: bytes | None = b""
    """None if it is over the limit."""


@dataclass(frozen=True)
class Response:
    """A whole HTTP response."""

    status: int
    body: bytes
    content_type: str = "application/json"
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[[Request], Awaitable[Response | None]]
"""Answers a request, or gives None to drop the connection. If it raises, the server stops."""
Guard = Callable[[Request], Response | None]
"""Sees a request before its body is read, and gives a refusal or None."""


async def serve_http(
    handle: Handler,
    guard: Guard | None = None,
    port: int = 0,
    max_body_mib: int = MAX_BODY_MIB,
    *,
    on_overload: Callable[[str], None] = lambda reason: None,
    task_status: TaskStatus[int],
) -> None:
    """Serve until cancelled, and report the port once it is open.

    A client that leaves cancels the `handle` of its request. `on_overload` hears why a client
    was turned away or kept waiting.
    """
    room = anyio.Semaphore(_MAX_CONNECTIONS)

    async def serve_client(stream: SocketStream) -> None:
        async with stream:
            if room.value == 0:
                on_overload(f"it has {_MAX_CONNECTIONS} already")
                return
            async with room:
                with suppress(*_BROKEN):
                    await _Connection(stream, max_body_mib * 2**20).serve(handle, guard)

    listeners = await anyio.create_tcp_listener(local_host="127.0.0.1", local_port=port)
    async with listeners, anyio.create_task_group() as clients:
        [listener] = listeners.listeners
        assert isinstance(listener, SocketListener)
        task_status.started(listener.extra(SocketAttribute.local_port))
        while True:
            try:
                clients.start_soon(serve_client, await listener.accept())
            except (OSError, anyio.BrokenResourceError) as error:
                cause = error.__cause__ or error  # on trio, anyio wraps the system's error
                if not (isinstance(cause, OSError) and cause.errno in _NO_ROOM):
                    raise
                on_overload(str(cause))
                await anyio.sleep(_ACCEPT_AGAIN_SECONDS)


async def catch_up(port: int) -> None:
    """Return once the guard of the server on `port` has seen every request sent before now.

    Connections are accepted and read in order, so it is enough to have one more answered.
    """
    async with await anyio.connect_tcp("127.0.0.1", port) as stream:
        await stream.send(b"GET / HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n")
        await stream.receive()


class _Connection:
    def __init__(self, stream: SocketStream, max_body_bytes: int) -> None:
        self._stream = stream
        self._max_body_bytes = max_body_bytes
        self._http = h11.Connection(h11.SERVER)

    async def serve(self, handle: Handler, guard: Guard | None) -> None:
        while isinstance(head := await self._next_event(), h11.Request):
            request = _to_request(head)
            refusal = guard(request) if guard else None
            if refusal:
                # Unless it is told, a client may send its next request into the closed connection.
                closing = {**refusal.headers, "connection": "close"}
                await self._send(request, replace(refusal, headers=closing))
                await self._read_body(keep=False)  # closing on unread bytes would lose the answer
                return
            if self._http.they_are_waiting_for_100_continue:
                await self._write(h11.InformationalResponse(status_code=100, headers=[]))
            request.body = await self._read_body(keep=True)
            response = await self._handle_while_connected(handle, request)
            if response is None:
                return
            await self._send(request, response)
            self._http.start_next_cycle()

    async def _read_body(self, *, keep: bool) -> bytes | None:
        body = bytearray()
        size = 0
        while isinstance(event := await self._next_event(), h11.Data):
            size += len(event.data)
            if size > self._max_body_bytes:
                return None
            if keep:
                body += event.data
        return bytes(body)

    async def _handle_while_connected(self, handle: Handler, request: Request) -> Response | None:
        async def cancel_on_disconnect() -> None:
            try:
                self._http.receive_data(await self._stream.receive())  # the next request's start
            except (anyio.EndOfStream, anyio.BrokenResourceError):
                tasks.cancel_scope.cancel()

        response = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(cancel_on_disconnect)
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
            reason=_PHRASES.get(response.status, ""),
            headers=[*headers.items(), *response.headers.items()],
        )
        body = [] if request.method == "HEAD" else [h11.Data(response.body)]
        await self._write(head, *body, h11.EndOfMessage())

    async def _write(self, *events: h11.Event) -> None:
        with anyio.fail_after(_QUIET_SECONDS):
            await self._stream.send(b"".join(self._http.send(event) or b"" for event in events))


def _to_request(head: h11.Request) -> Request:
    path, _, query = head.target.decode("latin-1").partition("?")
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Request(head.method.decode(), path, dict(parse_qsl(query)), headers)
