"""dart's HTTP server on a thread of its own, so that a fake can be plain blocking code."""

import json
import math
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import anyio
from anyio.abc import TaskStatus
from anyio.from_thread import start_blocking_portal

from dart._support.serving import MAX_BODY_MIB, Request, Response, serve_http

Answer = tuple[int, object]
"""A status and a body. Bytes and text are sent as they are, and anything else as JSON."""
Answerer = Callable[[Request], Answer]
"""Runs on a thread for each request, and may block. `ConnectionError` drops the connection."""


def json_body(request: Request) -> dict[str, Any]:
    """Give the JSON object in a request's body, or an empty one if there is none."""
    with suppress(ValueError):
        document = json.loads(request.body or b"")
        if isinstance(document, dict):
            return document
    return {}


class LoopbackServer:
    """Serves `answer` from now until `close`. Port 0 stands for any free port."""

    def __init__(self, answer: Answerer, port: int = 0) -> None:
        self._listeners: dict[int, Future[None]] = {}
        with ExitStack() as stack:
            self._portal = stack.enter_context(start_blocking_portal(name="dart.testing"))
            stack.callback(self._portal.call, self._portal.stop, True)  # cancels every request
            self.port = self.open_port(answer, port)
            self._stack = stack.pop_all()
        self.url = f"http://127.0.0.1:{self.port}"

    def open_port(self, answer: Answerer, port: int = 0) -> int:
        """Serve one more port on the same thread, and give its number."""
        try:
            listener, opened = self._portal.start_task(partial(_serve, answer, port))
        except RuntimeError:  # a VM that was still booting when its server was closed
            raise ConnectionError("the server is closed") from None
        self._listeners[opened] = listener
        return int(opened)

    def close_port(self, port: int) -> None:
        """Stop serving a port that `open_port` gave, and drop its connections."""
        if listener := self._listeners.pop(port, None):
            listener.cancel()

    def close(self) -> None:
        """Close every port and connection. An `answer` that still blocks is not waited for."""
        self._stack.close()


async def _serve(answer: Answerer, port: int, *, task_status: TaskStatus[int]) -> None:
    # The limit on connections bounds the threads. A lower one would queue behind hung requests.
    threads = anyio.CapacityLimiter(math.inf)

    async def handle(request: Request) -> Response | None:
        return await anyio.to_thread.run_sync(
            _respond, answer, request, abandon_on_cancel=True, limiter=threads
        )

    await serve_http(handle, port=port, task_status=task_status)


def _respond(answer: Answerer, request: Request) -> Response | None:
    if request.body is None:
        return _encode(413, {"message": f"The request is over the limit of {MAX_BODY_MIB} MiB."})
    try:
        return _encode(*answer(request))
    except ConnectionError:
        return None
    except Exception as exception:  # noqa: BLE001 - a test's mistake, shown on both sides
        traceback.print_exc()
        return _encode(500, {"message": f"The fake raised {exception!r}."})


def _encode(status: int, body: object) -> Response:
    if isinstance(body, bytes):
        return Response(status, body, "application/octet-stream")
    if isinstance(body, str):
        return Response(status, body.encode(), "text/plain; charset=utf-8")
    return Response(status, json.dumps(body).encode())
