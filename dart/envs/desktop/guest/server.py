"""Answers HTTP requests, one at a time, on a socket that it inherits.

Arguments: the socket's descriptor, and the options as JSON.
"""

import json
import os
import socket
import sys
import traceback
from contextlib import suppress
from typing import Any, BinaryIO

from . import processes
from .confinement import confine
from .session import Session

_IDLE_SECONDS = 0.5


class _Guest:
    _session: Session

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    def answer(self, route: str, body: bytes, content_type: str) -> tuple[int, object]:
        match route:
            case "/boot":
                self._session = Session(self._options["screen"], **json.loads(body))
            case "/start":
                self._session.start(**json.loads(body))
            case "/act":
                self._session.act(**json.loads(body))
            case "/screenshot":
                return 200, self._session.display.screenshot()
            case "/state":
                return 200, self._session.state()
            case _:
                from . import osworld  # most episodes never need it

                return osworld.answer(self._session, route, body, content_type)
        return 200, {}


def _read_request(stream: BinaryIO) -> tuple[str, bytes, str]:
    """Only dart and its grader can connect, and both always say how long a body is."""
    route = stream.readline().decode().split()[1]
    headers = {}
    while line := stream.readline().decode().strip():
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    body = stream.read(int(headers.get("content-length", 0)))
    return route, body, headers.get("content-type", "")


def _serve(guest: _Guest, connection: socket.socket) -> None:
    try:
        with connection.makefile("rb") as stream:
            status, answer = guest.answer(*_read_request(stream))
    except Exception as exception:  # noqa: BLE001 - it is the answer
        traceback.print_exc()
        status, answer = 500, f"{type(exception).__name__}: {exception}".encode(errors="replace")
    body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
    head = f"HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {len(body)}\r\n\r\n"
    with suppress(OSError):
        connection.sendall(head.encode() + body)


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(listener.fileno(), False)
    listener.settimeout(_IDLE_SECONDS)
    options = json.loads(sys.argv[2])
    confine(options)
    guest = _Guest(options)
    while True:
        processes.reap_orphans()
        with suppress(TimeoutError), listener.accept()[0] as connection:
            _serve(guest, connection)
