"""Standard output and error that can neither hold up a run nor fail it."""

import io
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

_STALL_SECONDS = 0.5
_MAX_WAITING_BYTES = 2**20
_LAST_WRITE_TIMEOUT = 10


@contextmanager
def detached_output() -> Iterator[None]:
    """Have a thread do all printing, so that a reader who has stopped holds up nothing."""
    writer = _Writer()
    with ExitStack() as stack:
        stack.callback(writer.finish)
        stack.enter_context(redirect_stdout(_relayed(sys.stdout, writer)))
        stack.enter_context(redirect_stderr(_relayed(sys.stderr, writer)))
        yield


class _Writer:
    """One thread for both streams, so that their lines keep their order."""

    def __init__(self) -> None:
        self._waiting = deque[tuple[int, bytes]]()
        self._waiting_bytes = 0
        self._is_writing = False
        self._is_stalled = False
        self._changed = threading.Condition()
        self._process = os.getpid()
        threading.Thread(target=self._deliver, name="dart output", daemon=True).start()

    def send(self, descriptor: int, data: bytes) -> None:
        """Unless the reader has stalled, wait for the write, so that a crash loses nothing."""
        if os.getpid() != self._process or sys.is_finalizing():  # the thread is not there
            _write(descriptor, data)
            return
        with self._changed:
            self._waiting.append((descriptor, data))
            self._waiting_bytes += len(data)
            while self._waiting_bytes > _MAX_WAITING_BYTES and len(self._waiting) > 1:
                self._take_oldest()  # the last words matter most
            self._changed.notify_all()
            if not self._is_stalled:
                self._is_stalled = not self._changed.wait_for(self._is_idle, _STALL_SECONDS)

    def finish(self) -> None:
        """Give a stalled reader a last chance."""
        with suppress(KeyboardInterrupt), self._changed:
            self._changed.wait_for(self._is_idle, _LAST_WRITE_TIMEOUT)

    def _is_idle(self) -> bool:
        return not (self._waiting or self._is_writing)

    def _take_oldest(self) -> tuple[int, bytes]:
        descriptor, data = self._waiting.popleft()
        self._waiting_bytes -= len(data)
        return descriptor, data

    def _deliver(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting)
                descriptor, data = self._take_oldest()
                self._is_writing = True
            _write(descriptor, data)
            with self._changed:
                self._is_writing = False
                if self._is_idle():
                    self._is_stalled = False
                self._changed.notify_all()


class _Relay(io.RawIOBase):
    """A descriptor whose writes go through the writer."""

    def __init__(self, descriptor: int, writer: _Writer) -> None:
        self._descriptor = descriptor
        self._writer = writer
        self.name = descriptor

    def write(self, data: Any) -> int:
        self._writer.send(self._descriptor, bytes(data))
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


def _relayed(stream: TextIO | None, writer: _Writer) -> TextIO:
    if stream is None:  # it was closed before the start
        return io.TextIOWrapper(_Relay(os.open(os.devnull, os.O_WRONLY), writer), "utf-8")
    is_original = stream in (sys.__stdout__, sys.__stderr__)
    if not is_original:  # a caller's own, such as a test's
        return stream
    relay = _Relay(stream.fileno(), writer)
    return io.TextIOWrapper(relay, stream.encoding, "backslashreplace", write_through=True)


def _write(descriptor: int, data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]
