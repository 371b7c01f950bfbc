"""dart's end of the worker processes: starting them, sharing the cores, and killing one."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import UNIXSocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from dart._support.environment import usable_cores
from dart.actors import Fault, Process, ProcessExited, Signal, deadline, open_process
from dart.actors._process import how_it_ended
from dart.actors._worker import DISCONNECTED, PYTHON
from dart.gateway.rewards._activity import ProcessTree
from dart.gateway.rewards._messages import (
    Call,
    Imported,
    Message,
    Result,
    Setup,
    Started,
    decode,
    encode,
)

_TEMPLATE = (*PYTHON, "-m", "dart.gateway.rewards")
_MAX_LINE = 2**26
_EXIT_TIMEOUT = 10
_POLL_SECONDS = 0.02
_TURN_SECONDS = 10
"""A call that has computed for this long no longer keeps others waiting for its core."""
_WAITING_SHARE = 0.1
"""A call that is found waiting is taken to wait on for this share of its time so far."""


class _Worker:
    """One worker process, which lives until its lifeline is cut."""

    def __init__(self, stream: UNIXSocketStream, lifeline: socket.socket, log: Path) -> None:
        self._stream = stream
        self._lines = BufferedByteReceiveStream(stream)
        self._lifeline = lifeline
        self._log = log
        self._pid: int | None = None
        self._called_at = anyio.current_time()
        self._waits_until = 0.0

    async def call(self, call: Call) -> Result:
        """Have it score one answer."""
        try:
            if self._pid is None:
                self._pid = (await _receive(self._lines, Started)).pid
            await self._stream.send(encode(call))
            return await _receive(self._lines, Result)
        except DISCONNECTED:
            how = await self._how_it_ended()
            raise ProcessExited(f"the reward's process {how}. See {self._log}.") from None

    def has_ended(self) -> bool:
        """Tell whether its keeper has reported its end, or is gone too."""
        try:
            self._lifeline.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        return True

    def wants_a_core(self, processes: ProcessTree) -> bool:
        """Tell whether its call is computing, and not waiting for something else."""
        now = anyio.current_time()
        age = now - self._called_at
        if age > _TURN_SECONDS or now < self._waits_until:
            return False
        if self._pid is None or processes.is_computing(self._pid):
            return True
        self._waits_until = now + _WAITING_SHARE * age
        return False

    def begin_turn(self) -> None:
        """Note that it is about to be called."""
        self._called_at = anyio.current_time()
        self._waits_until = 0.0

    async def kill(self) -> None:
        """End it and its descendants. That goes on after this returns."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_RDWR)
        self._lifeline.close()
        with anyio.CancelScope(shield=True):  # or a loop over workers would stop at the first
            await self._stream.aclose()

    async def _how_it_ended(self) -> str:
        with anyio.move_on_after(_EXIT_TIMEOUT):
            await anyio.wait_readable(self._lifeline)
            code = self._lifeline.recv(16)
            if code:
                return how_it_ended(int(code))
        return "was lost"


class WorkerPool:
    """Scores each answer in a worker of its own, and keeps the workers for later answers."""

    def __init__(
        self, reference: str, control: socket.socket, template: Process, pid: int, log: Path
    ) -> None:
        self._reference = reference
        self._control = control
        self._log = log
        self.template = template
        self._template_pid = pid
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()
        self._processes = ProcessTree()
        self._admitting = anyio.Lock()
        self._freed = Signal()
        self._is_closed = False

    async def call(self, call: Call, timeout: float) -> Result:
        """Score one answer. After `timeout` seconds or a cancellation, its worker is killed."""
        worker = await self._admit()
        is_reusable = False
        try:
            with deadline(timeout, self._reference):
                result = await worker.call(call)
            is_reusable = not self._is_closed
            return result
        finally:
            self._busy.remove(worker)
            self._freed.notify()
            if is_reusable:
                self._idle.append(worker)
            else:
                await worker.kill()

    def has_template(self) -> bool:
        """Tell whether the template lives. Its workers are lost before its end is reported."""
        try:
            os.kill(self._template_pid, 0)
        except OSError:
            return False
        return True

    async def close(self) -> None:
        """End the idle workers, and the others after their calls."""
        self._is_closed = True
        while self._idle:
            await self._idle.pop().kill()

    async def _admit(self) -> _Worker:
        """Wait for a free core, so that a reward's own timeout measures its work alone."""
        async with self._admitting:
            while not self._has_free_core():
                with anyio.move_on_after(_POLL_SECONDS):
                    await self._freed.subscribe().wait()
            while self._idle and self._idle[-1].has_ended():
                await self._idle.pop().kill()
            worker = self._idle.pop() if self._idle else await self._start_worker()
            worker.begin_turn()
            self._busy.add(worker)
            return worker

    def _has_free_core(self) -> bool:
        cores = usable_cores()
        if len(self._busy) < cores:
            return True
        self._processes.refresh()
        return sum(worker.wants_a_core(self._processes) for worker in self._busy) < cores

    async def _start_worker(self) -> _Worker:
        with ExitStack() as on_failure, anyio.CancelScope(shield=True):
            connection, far_connection = map(on_failure.enter_context, socket.socketpair())
            lifeline, far_lifeline = map(on_failure.enter_context, socket.socketpair())
            with far_connection, far_lifeline:
                descriptors = [far_connection.fileno(), far_lifeline.fileno()]
                try:
                    socket.send_fds(self._control, [b"+"], descriptors)
                except OSError as error:
                    raise Fault("the process that starts the reward's workers is gone") from error
            stream = await UNIXSocketStream.from_socket(connection)
            on_failure.pop_all()
        return _Worker(stream, lifeline, self._log)


@asynccontextmanager
async def open_pool(
    setup: Setup, log: Path, timeout: float
) -> AsyncIterator[tuple[WorkerPool, Imported]]:
    """Start the template, and yield the pool with what its import gave within `timeout` seconds."""
    control, far = socket.socketpair()
    command = [*_TEMPLATE, str(far.fileno()), encode(setup).decode()]
    with control, far:
        async with open_process("reward", command, log=log, pass_fds=[far.fileno()]) as template:
            far.close()
            async with await UNIXSocketStream.from_socket(control) as stream:
                with deadline(timeout, f"importing {setup.reference}"):
                    try:
                        imported = await _receive(BufferedByteReceiveStream(stream), Imported)
                    except DISCONNECTED:
                        raise await template.exit_fault() from None
                pool = WorkerPool(setup.reference, control, template, imported.pid, log)
                try:
                    yield pool, imported
                finally:
                    await pool.close()


async def _receive(lines: BufferedByteReceiveStream, kind: type[Message]) -> Message:
    return decode(await lines.receive_until(b"\n", _MAX_LINE), kind)
