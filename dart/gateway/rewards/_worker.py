"""A worker process, which scores one answer at a time on its main thread."""

import asyncio
import importlib
import inspect
import io
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgspec

from dart._support.rewards import read_score
from dart.actors import describe
from dart.gateway.rewards._messages import Call, Result, Setup, Started, decode, encode
from dart.gateway.rewards._state import KeepsState, require_same, state_of

_MAX_PRINTED = 2**16


class Echo(io.TextIOWrapper):
    """A standard stream that writes to the log, and keeps the end of its text for dart to print."""

    def __init__(self, descriptor: int) -> None:
        file = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(file, "utf-8", "backslashreplace", write_through=True)
        self._printed = ""

    def write(self, text: str, /) -> int:
        """Never fail on a full disk, since the reward might catch that and give 0."""
        self._printed = (self._printed + text)[-_MAX_PRINTED:]
        with suppress(OSError):
            super().write(text)
        return len(text)

    def take(self) -> str:
        """Return what was written since the last time."""
        printed = self._printed
        self._printed = ""
        return printed


class Worker:
    """The reward in this process. A template may import it before it forks the workers."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._module, _, self._name = setup.reference.partition(":")
        self._stdout = sys.stdout = Echo(1)
        self._stderr = sys.stderr = Echo(2)
        self._event_loop = asyncio.Runner()  # it starts a loop only for an async reward
        sys.path[:] = setup.path
        sys.argv[:] = setup.arguments

    def load(self) -> Callable[..., Any]:
        """Import the reward, if that is still to do."""
        if self._module not in sys.modules:
            importlib.import_module(self._module)
            self._stdout.take()  # dart's own import has printed the same
            self._stderr.take()
        reward: Callable[..., Any] = getattr(sys.modules[self._module], self._name)
        return reward

    def state(self) -> dict[str, str]:
        """Describe the values that the reward reaches."""
        return state_of(self.load(), self._module)

    def serve(self, connection: socket.socket) -> None:
        """Answer calls until dart closes the connection."""
        pid = os.getpid()
        if "numpy.random" in sys.modules:  # or all workers would draw the template's numbers
            sys.modules["numpy.random"].seed()
        connection.sendall(encode(Started(pid)))
        for line in connection.makefile("rb"):
            result = self._answer(decode(line, Call))
            if os.getpid() != pid:  # the reward forked, and its child came back here too
                return
            result.stdout = self._stdout.take()
            result.stderr = self._stderr.take()
            connection.sendall(encode(result))

    def _answer(self, call: Call) -> Result:
        try:
            _adopt_surroundings(call)
            if self._setup.may_keep_state:
                return _scored(self._call(call))
            before = self.state()
            try:
                given = self._call(call)
            finally:
                after = self.state()
                require_same(before, after, "changes when it is called")
                require_same(call.state, after, "has changed since it was imported")
            return _scored(given)
        except KeepsState as reason:
            return Result(why_not=str(reason))
        except BaseException as exception:  # noqa: BLE001 - dart gets it as data
            return Result(error=describe(exception))

    def _call(self, call: Call) -> object:
        try:
            given = self.load()(*call.arguments, **call.keywords)
            if not inspect.isawaitable(given):
                return given
            if self._setup.may_keep_state:
                return self._event_loop.run(_wait_for(given))
            if inspect.iscoroutine(given):
                given.close()
            raise KeepsState("it gives something to await")
        finally:
            signal.alarm(0)  # one that was left running would strike the next call


def _scored(given: object) -> Result:
    return Result(score=msgspec.structs.asdict(read_score(given)))


def _adopt_surroundings(call: Call) -> None:
    os.chdir(call.folder)
    if os.environ != call.variables:
        os.environ.clear()
        os.environ.update(call.variables)


async def _wait_for(given: Awaitable[object]) -> object:
    return await given
