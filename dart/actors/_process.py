"""Child processes that keep a log and leave nothing behind."""

import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

import anyio
import anyio.abc

from dart.actors._errors import Fault
from dart.actors._forks import kept_from_forks

_REAPER = Path(__file__).with_name("_reaper.py")
_RECENT_BYTES = 2**18
_TAIL_CHARACTERS = 8_000
_TAIL_LINES = 25
_KILL_TIMEOUT = 10


class ProcessExited(Fault):
    """The error of a child process that ended. It says how, and quotes the end of the log."""


class Process:
    """A child process that `open_process` started."""

    def __init__(self, name: str, reaper: anyio.abc.Process, log: Path, log_start: int) -> None:
        self._name = name
        self._reaper = reaper
        self._log = log
        self._log_start = log_start

    async def wait(self) -> int:
        """Wait until the process and its descendants are gone, and return its exit code.

        The code is negative if a signal killed it.
        """
        return await self._reaper.wait()

    async def how_it_ended(self) -> str:
        """Wait for the process to end, and say how in words, such as "exited with code 1"."""
        return how_it_ended(await self.wait())

    async def exit_fault(self) -> ProcessExited:
        """Wait for the process to end, and return an error that describes it."""
        how = await self.how_it_ended()
        tail = "\n".join(self.recent_output()[-_TAIL_LINES:])[-_TAIL_CHARACTERS:]
        log = f"The end of {self._log}:\n{tail}" if tail else f"It wrote nothing to {self._log}."
        return ProcessExited(f"the {self._name} process {how}. {log}")

    def recent_output(self) -> list[str]:
        """Return the last lines that the process wrote, up to 256 KiB."""
        try:
            with self._log.open("rb") as log:
                log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _RECENT_BYTES))
                return log.read().decode(errors="replace").strip().splitlines()
        except OSError:
            return []


@asynccontextmanager
async def open_process(
    name: str,
    command: Sequence[str],
    *,
    log: Path,
    env: Mapping[str, str] | None = None,
    pass_fds: Sequence[int] = (),
    grace: float = 5,
    scratch: str = "",
    cwd: Path | None = None,
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
) -> AsyncIterator[Process]:
    """Run `command`, appending its output to `log`. `env` adds to the inherited environment.

    Leaving the block sends SIGTERM, waits up to `grace` seconds, then kills the process and all
    its descendants. They are also killed if this process dies, even by SIGKILL. `scratch` is a
    temporary folder that becomes their TMPDIR, and is removed after them in either case.
    With `stdout`, the log gets only standard error.

    Outside Linux, a descendant that had already lost its parent is not killed.
    """
    env = {**os.environ, **({"TMPDIR": scratch} if scratch else {}), **(env or {})}
    log.parent.mkdir(parents=True, exist_ok=True)
    far_fd, near_fd = os.pipe()
    with ExitStack() as lifeline:
        lifeline.callback(os.close, near_fd)
        lifeline.enter_context(kept_from_forks(near_fd))
        with os.fdopen(far_fd, "rb"), log.open("ab") as output, anyio.CancelScope(shield=True):
            log_start = output.tell()
            reaper = await anyio.open_process(
                [sys.executable, "-I", "-S", str(_REAPER), str(far_fd), scratch, *command],
                cwd=cwd,
                stdin=stdin or subprocess.DEVNULL,
                stdout=stdout or output,
                stderr=output,
                env=env,
                pass_fds=[far_fd, *pass_fds],
                start_new_session=True,  # Ctrl-C goes to the parent, which stops things in order
            )
        try:
            yield Process(name, reaper, log, log_start)
        finally:
            with anyio.move_on_after(grace, shield=True), suppress(ProcessLookupError):
                if reaper.returncode is None:
                    reaper.terminate()
                await reaper.wait()
            lifeline.close()
            with anyio.move_on_after(_KILL_TIMEOUT, shield=True):
                await reaper.aclose()
            if reaper.returncode == -signal.SIGKILL:
                # If the reaper itself was the victim, its group is all that can still be found.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(reaper.pid, signal.SIGKILL)


def how_it_ended(code: int) -> str:
    """Put an exit code, which is negative for a signal, into words."""
    if code >= 0:
        return f"exited with code {code}"
    why = " (often a sign that memory ran out)" if code == -signal.SIGKILL else ""
    return f"was killed by {_signal_name(-code)}{why}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
