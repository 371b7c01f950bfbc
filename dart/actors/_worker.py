"""Concurrent calls into a Python child process, as length-framed msgpack over a socket pair."""

import itertools
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any, Generic, TypeVar

import anyio
import msgspec
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from dart.actors._errors import ErrorDict, RemoteError, deadline, describe
from dart.actors._mailbox import Envelope
from dart.actors._process import Process, ProcessExited, open_process

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_HEADER_BYTES = 4
PYTHON = (
    sys.executable,
    "-P",
    "-u",
    "-X",
    "faulthandler",
)  # -P: the working folder shadows nothing
_REQUESTS = msgspec.msgpack.Encoder(
    enc_hook=methodcaller("__msgpack__")
)  # for what is packed already
DISCONNECTED = (anyio.IncompleteRead, anyio.BrokenResourceError, anyio.ClosedResourceError)


class _Frame(msgspec.Struct, array_like=True):
    call: int
    body: bytes = b""
    error: ErrorDict | None = None


class _Channel:
    def __init__(self, stream: SocketStream) -> None:
        self._stream = stream
        self._incoming = BufferedByteReceiveStream(stream)
        self._sending = anyio.Lock()

    async def send(self, frame: _Frame) -> None:
        """A lost peer is for the receiving side to report."""
        data = msgspec.msgpack.encode(frame)
        async with self._sending:
            with suppress(*DISCONNECTED):
                await self._stream.send(len(data).to_bytes(_HEADER_BYTES) + data)

    async def receive(self) -> _Frame | None:
        """The next frame, or None once the peer is gone."""
        try:
            size = int.from_bytes(await self._incoming.receive_exactly(_HEADER_BYTES))
            return msgspec.msgpack.decode(await self._incoming.receive_exactly(size), type=_Frame)
        except DISCONNECTED:
            return None


class Worker(Generic[Request]):
    """The parent's connection to a Python child process. `open_worker` makes it."""

    def __init__(self, name: str, channel: _Channel, tasks: anyio.abc.TaskGroup) -> None:
        self._name = name
        self._channel = channel
        self._tasks = tasks
        self._numbers = itertools.count()
        self._waiting: dict[int, Envelope[None, bytes]] = {}
        self._gone: ProcessExited | None = None

    async def call(self, request: Request, reply: type[Reply], *, timeout: float) -> Reply:
        """Send a request as msgpack, and return the answer decoded as the type `reply`.

        Raises `RemoteError` with the child's own error, or with the way that it died.
        """
        if self._gone:
            raise RemoteError(describe(self._gone))
        frame = _Frame(next(self._numbers), _REQUESTS.encode(request))
        envelope = self._waiting[frame.call] = Envelope[None, bytes](None)
        # Sent from another task, so that a cancelled caller leaves no half-written frame.
        self._tasks.start_soon(self._channel.send, frame)
        try:
            with deadline(timeout, f"{type(request).__name__} in the {self._name} process"):
                return msgspec.msgpack.decode(await envelope.answer(), type=reply)
        finally:
            del self._waiting[frame.call]

    async def _deliver_replies(self) -> None:
        while frame := await self._channel.receive():
            if envelope := self._waiting.get(frame.call):
                if frame.error:
                    envelope.fail(RemoteError(frame.error))
                else:
                    envelope.reply(frame.body)

    async def _watch(self, process: Process) -> None:
        self._gone = await process.exit_fault()
        raise self._gone

    def _close(self) -> None:
        self._gone = self._gone or ProcessExited(f"the {self._name} process was stopped")
        for envelope in self._waiting.values():
            envelope.fail(self._gone)


@asynccontextmanager
async def open_worker(
    name: str,
    module: str,
    *,
    log: Path,
    env: Mapping[str, str] | None = None,
    launcher: Sequence[str] = (),
    launch_timeout: float = 600,
    scratch: str = "",
) -> AsyncIterator[Worker[Any]]:
    """Run `python -m module`, which calls `serve_parent`. If it dies, the block raises.

    `launcher` is a command that stands in for `python`, such as torchrun. Of the processes that it
    starts, one calls `serve_parent`, within `launch_timeout` seconds. `scratch` is as for
    `open_process`, and by default a new folder.
    """
    async with AsyncExitStack() as stack:
        scratch = scratch or stack.enter_context(tempfile.TemporaryDirectory(prefix="dart-"))
        start = partial(open_process, name, log=log, env=env, scratch=scratch)
        if launcher:
            # A launcher passes on no descriptors. Only this user can enter the folder.
            address = f"{scratch}/parent"
            listener = await stack.enter_async_context(await anyio.create_unix_listener(address))
            process = await stack.enter_async_context(start([*launcher, "-m", module, address]))
            with deadline(launch_timeout, f"starting the {name} (see {log})"):
                stream = await _accept(listener, process)
        else:
            near, far = map(stack.enter_context, socket.socketpair())
            command = [*PYTHON, "-m", module, str(far.fileno())]
            process = await stack.enter_async_context(start(command, pass_fds=[far.fileno()]))
            far.close()
            stream = await anyio.abc.UNIXSocketStream.from_socket(near)
        async with stream, anyio.create_task_group() as tasks:
            worker = Worker[Any](name, _Channel(stream), tasks)
            tasks.start_soon(worker._deliver_replies)
            tasks.start_soon(worker._watch, process)
            try:
                yield worker
            finally:
                worker._close()
                tasks.cancel_scope.cancel()


async def _accept(listener: anyio.abc.SocketListener, process: Process) -> SocketStream:
    async def watch() -> None:
        raise await process.exit_fault()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        stream = await listener.accept()
        tasks.cancel_scope.cancel()
    return stream


async def serve_parent(requests: Any, handle: Callable[[Any], Awaitable[object]]) -> None:
    """Answer the parent's calls with `handle`, in a process that `open_worker` started.

    `requests` is the type that requests are decoded as, usually a union of tagged structs.
    """
    decoder = msgspec.msgpack.Decoder(requests)
    if sys.argv[1].isdigit():
        os.set_inheritable(descriptor := int(sys.argv[1]), False)
        stream = await anyio.abc.UNIXSocketStream.from_socket(descriptor)
    else:
        stream = await anyio.connect_unix(sys.argv[1])

    async def answer(frame: _Frame) -> None:
        try:
            result = await handle(decoder.decode(frame.body))
            reply = _Frame(frame.call, msgspec.msgpack.encode(result))
        except Exception as exception:  # noqa: BLE001 - the caller gets it as data
            reply = _Frame(frame.call, error=describe(exception))
        await channel.send(reply)

    async with stream, anyio.create_task_group() as tasks:
        channel = _Channel(stream)
        while frame := await channel.receive():
            tasks.start_soon(answer, frame)
        tasks.cancel_scope.cancel()
