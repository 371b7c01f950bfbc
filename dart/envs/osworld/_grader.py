"""The coordinator's side of OSWorld's set-up and scoring."""

import hashlib
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import msgspec
from anyio.abc import TaskStatus
from anyio.streams.buffered import BufferedByteReceiveStream

from dart.actors import ErrorDict, Fault, RemoteError, deadline, open_process
from dart.config import Config

_SCRIPT = Path(__file__).parent / "worker" / "_fork_server.py"
_IMPORT_TIMEOUT = 600
_KILL_TIMEOUT = 10
_MAX_REPLY = 2**20
_GONE = (OSError, anyio.IncompleteRead, anyio.BrokenResourceError, anyio.EndOfStream)


class _Reply(msgspec.Struct):
    result: Any = None
    error: ErrorDict | None = None


class Grader:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._downloads = config.osworld.cache / "downloads"
        self._address: str | None = None

    async def serve(self, python: Path, *, task_status: TaskStatus[None]) -> None:
        """One process imports the code, which is slow, and forks a worker for each job."""
        log = self._config.run.dir / "logs" / "grader.log"
        with tempfile.TemporaryDirectory() as home, socket.socket(socket.AF_UNIX) as listener:
            address = f"{home}/socket"
            listener.bind(address)
            listener.listen(1024)
            command = [str(python), "-u", "-I", str(_SCRIPT), str(listener.fileno()), home]
            fds = [listener.fileno()]
            async with (
                open_process("grader", command, log=log, pass_fds=fds, scratch=home) as process,
                anyio.create_task_group() as tasks,
            ):
                listener.close()
                tasks.start_soon(self._announce_when_ready, address, task_status)
                try:
                    raise await process.exit_fault()
                finally:
                    self._address = None

    def check(self) -> str:
        if self._address is None:
            raise Fault("the grader is not running", boundary="grader")
        return self._address

    def is_cached(self, url: str) -> bool:
        return (self._downloads / hashlib.sha256(url.encode()).hexdigest()).exists()

    async def run(self, kind: str, **job: Any) -> Any:
        """If this is cancelled, the worker is dead before it returns."""
        job |= {"kind": kind, "downloads": str(self._downloads)}
        job["strict"] = not self._config.osworld.upstream_rules
        try:
            with deadline(self._config.env.timeout, f"the {kind} job", boundary="grader"):
                reply = await _ask(self.check(), job)
        except _GONE:
            raise Fault("the grader process ended during a job", boundary="grader") from None
        if reply.error:
            raise RemoteError(reply.error)
        return reply.result

    async def _announce_when_ready(self, address: str, task_status: TaskStatus[None]) -> None:
        with suppress(*_GONE):  # the process's own end says more
            with deadline(_IMPORT_TIMEOUT, "importing desktop_env", boundary="grader"):
                await _ask(address, {"kind": "ping"})
            self._address = address
            task_status.started()


async def _ask(address: str, job: dict[str, Any]) -> _Reply:
    async with _connect(address) as stream:
        await stream.send(msgspec.json.encode(job) + b"\n")
        line = await BufferedByteReceiveStream(stream).receive_until(b"\n", _MAX_REPLY)
    return msgspec.json.decode(line, type=_Reply)


@asynccontextmanager
async def _connect(address: str) -> AsyncIterator[anyio.abc.SocketStream]:
    async with await anyio.connect_unix(address) as stream:
        try:
            yield stream
        except anyio.get_cancelled_exc_class():
            # A VM's ports are reused at once, so a worker must not outlive the lease.
            with anyio.move_on_after(_KILL_TIMEOUT, shield=True), suppress(*_GONE):
                await stream.send_eof()
                await stream.receive()
            raise
