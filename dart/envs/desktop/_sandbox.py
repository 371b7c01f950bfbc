"""Starting one episode's sandbox, and talking to the guest in it."""

import itertools
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from pathlib import Path

import anyio
import httpx
import msgspec

from dart.actors import Fault, Process, deadline, open_process
from dart.config import Config
from dart.envs.desktop._bubblewrap import CODE, own_files, sandbox_command
from dart.envs.desktop._options import Options
from dart.envs.desktop._system import PYTHON

_BOOT = f"import sys; sys.path.insert(0, {CODE!r}); import guest.server; guest.server.main()"
_EXIT_SECONDS = 2
_ADVICE = {
    "Unknown option": "It needs bubblewrap 0.8 or newer, which conda-forge also has.",
    "Can't mount proc": "In Docker, add --security-opt systempaths=unconfined.",
    "bwrap:": (
        "This host forbids the user namespaces that it needs. On Ubuntu 24.04, allow them with "
        "`sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or an AppArmor profile for "
        "bwrap. Elsewhere, user.max_user_namespaces must be above 0. In Docker, add "
        "--security-opt seccomp=unconfined --security-opt apparmor=unconfined."
    ),
}
"""By the first of these that bubblewrap's complaint holds."""
_numbers = itertools.count()


class Sandbox:
    """The coordinator's end. Its socket lies outside the sandbox, where no command can reach it."""

    def __init__(
        self, process: Process, client: httpx.AsyncClient, path: str, timeout: float
    ) -> None:
        self.socket_path = path
        self._process = process
        self._client = client
        self._timeout = timeout

    async def call(self, route: str, **arguments: object) -> bytes:
        content = msgspec.json.encode(arguments)
        try:
            with deadline(self._timeout, f"the desktop's {route}", boundary="environment"):
                reply = await self._client.post(f"http://desktop{route}", content=content)
        except httpx.HTTPError as error:
            with anyio.move_on_after(_EXIT_SECONDS):
                raise await self._explain_exit() from None
            raise Fault(f"the desktop dropped {route} ({type(error).__name__})") from None
        if reply.status_code != 200:
            raise Fault(f"the desktop failed {route}: {reply.text[:1000]}", boundary="environment")
        return reply.content

    async def _explain_exit(self) -> Fault:
        fault = await self._process.exit_fault()
        complaint = "".join(self._process.recent_output()[-1:])
        for sign, advice in _ADVICE.items():
            if complaint.startswith("bwrap:") and sign in complaint:
                message = f"the desktop's sandbox cannot start ({complaint}). {advice}"
                return Fault(message, boundary="environment", retryable=False)
        return fault


@asynccontextmanager
async def open_sandbox(
    config: Config, options: Options, more_files: Mapping[str, bytes]
) -> AsyncIterator[Sandbox]:
    """Nothing of it outlasts the block, or this process."""
    limits = msgspec.to_builtins(options) | {"cores": _next_cores(options.cores)}
    async with AsyncExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="dart-"))
        path = str(Path(scratch, "guest"))
        with ExitStack() as handed_over:
            listener = handed_over.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(path)
            listener.listen()
            contents = {**own_files(), **more_files}
            files = {name: _in_memory(data, handed_over) for name, data in contents.items()}
            guest = [PYTHON, "-I", "-c", _BOOT, str(listener.fileno())]
            process = await stack.enter_async_context(
                open_process(
                    "desktop",
                    [*sandbox_command(config, options, files), *guest, _as_json(limits)],
                    log=config.run.dir / "logs" / "desktop.log",
                    pass_fds=[listener.fileno(), *files.values()],
                    scratch=scratch,
                    grace=0,
                    cwd=Path("/"),
                )
            )
        transport = httpx.AsyncHTTPTransport(uds=path, verify=False)  # it has no TLS
        client = await stack.enter_async_context(
            httpx.AsyncClient(transport=transport, timeout=None)
        )
        yield Sandbox(process, client, path, config.env.timeout)


def _as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _in_memory(data: bytes, stack: ExitStack) -> int:
    file = stack.enter_context(os.fdopen(os.memfd_create("dart"), "w+b"))
    file.write(data)
    file.seek(0)
    return file.fileno()


def _next_cores(count: int) -> list[int]:
    """Sandboxes take the host's cores in turn."""
    usable = sorted(os.sched_getaffinity(0))
    first = next(_numbers) * count
    return sorted({usable[(first + offset) % len(usable)] for offset in range(count)})
