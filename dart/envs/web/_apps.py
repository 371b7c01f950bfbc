"""The app's server for one episode: an instance of its own, one that was reset, or a shared one."""

import os
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from urllib.parse import urljoin, urlsplit, urlunsplit

import anyio
import httpx
from anyio.abc import TaskStatus

from dart._support.http import open_client
from dart.actors import Child, Fault, LeasePool, Process, deadline, open_process
from dart.config import Config, folder_of
from dart.envs.web._addresses import PORT, origin_of
from dart.envs.web._options import Options

_FOLDER = "{folder}"
_URL = "{url}"
_POLL_SECONDS = 0.05
_CONNECT_TIMEOUT = 10
_GRACE_SECONDS = 1


class Apps:
    """Leases the address of an app. It is empty where rows have whole addresses of their own."""

    def __init__(self, config: Config, options: Options, rows_origins: list[str]) -> None:
        self._config = config
        self._options = options
        self._known_origins = list(config.env.urls) or rows_origins
        self._copies = [url.rstrip("/") for url in config.env.urls] or [""]
        self._users = dict.fromkeys(range(len(self._copies)), 0)
        self.most_at_once = len(self._copies) if options.reset else config.env.max_concurrent
        self._leases = LeasePool(self.most_at_once)
        self._ports: set[int] = set()
        self._is_served = not options.server or options.has_an_instance_each

    def services(self) -> list[Child]:
        has_one_server = self._options.server and not self._options.has_an_instance_each
        return [Child("app", self._serve)] if has_one_server else []

    async def check(self) -> None:
        """Raise unless one of the app's addresses takes connections."""
        if not self._is_served:
            raise Fault("the app's server is not running", boundary="environment")
        failure = None
        for origin in () if self._options.server else self._known_origins:
            try:
                return await require_up(origin)
            except Fault as fault:
                failure = fault
        if failure:
            raise failure

    @asynccontextmanager
    async def lease(self, url: str) -> AsyncIterator[str]:
        """Give the address at which a row's `url` is for this episode."""
        if self._options.has_an_instance_each:
            async with self._instance() as (_, base):
                yield _join(base, url)
            return
        async with self._leases.lease():
            if not self._is_served:
                raise Fault("the app's server is not running", boundary="environment")
            copy = min(self._users, key=self._users.__getitem__)
            self._users[copy] += 1
            try:
                url = _join(self._copies[copy], url)
                await self._reset(url)
                yield url
            finally:
                self._users[copy] -= 1

    async def _serve(self, *, task_status: TaskStatus[None]) -> None:
        async with self._instance() as (process, base):
            if base:
                self._copies = [base]
            self._is_served = True
            try:
                task_status.started()
                raise await process.exit_fault()
            finally:
                self._is_served = False

    @asynccontextmanager
    async def _instance(self) -> AsyncIterator[tuple[Process, str]]:
        """Start the server, and give its address if dart has chosen its port."""
        server = self._options.server
        port = self._free_port()
        base = f"http://127.0.0.1:{port}" if self._options.takes_a_port else ""
        try:
            if not base:
                await _require_free(self._known_origins[0])
            with tempfile.TemporaryDirectory(prefix="dart-", ignore_cleanup_errors=True) as folder:
                command = [
                    part.replace(PORT, str(port)).replace(_FOLDER, folder) for part in server
                ]
                async with open_process(
                    "app",
                    command,
                    log=self._config.run.dir / "logs" / "app.log",
                    cwd=folder_of(self._config),
                    scratch=folder,
                    grace=_GRACE_SECONDS,
                ) as process:
                    await self._wait_until_up(process, base or self._known_origins[0])
                    yield process, base
        finally:
            self._ports.discard(port)

    async def _wait_until_up(self, process: Process, origin: str) -> None:
        with deadline(self._config.env.timeout, f"waiting for the app to listen at {origin}"):
            while True:
                with suppress(Fault):
                    return await require_up(origin)
                with anyio.move_on_after(_POLL_SECONDS):
                    raise await process.exit_fault()

    def _free_port(self) -> int:
        while True:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port: int = probe.getsockname()[1]
            if port not in self._ports:  # an instance that is starting has not taken its port yet
                self._ports.add(port)
                return port

    async def _reset(self, url: str) -> None:
        reset = self._options.reset
        with deadline(self._config.env.timeout, "resetting the app"):
            if isinstance(reset, str):
                await _post(urljoin(url, reset))
            elif reset:
                command = [part.replace(_URL, origin_of(url)) for part in reset]
                log = self._config.run.dir / "logs" / "app.log"
                folder = folder_of(self._config)
                async with open_process("reset", command, log=log, cwd=folder) as process:
                    if await process.wait():
                        raise await process.exit_fault()


async def require_up(url: str) -> None:
    """Raise unless the address's server takes a connection."""
    origin = origin_of(url)
    parts = urlsplit(origin)
    try:
        with anyio.fail_after(_CONNECT_TIMEOUT):
            stream = await anyio.connect_tcp(parts.hostname or "", parts.port or 0)
        await stream.aclose()
    except OSError as error:
        cause = error.__cause__ if isinstance(error.__cause__, OSError) else error
        reason = os.strerror(cause.errno) if cause.errno and cause.errno > 0 else "no answer"
        message = f"the app at {origin} is down ({reason}). Start it, or set env.options.server."
        raise Fault(message, boundary="environment") from None


async def _post(url: str) -> None:
    try:
        async with open_client() as client:
            reply = await client.post(url)
    except httpx.HTTPError as error:
        raise Fault(f"the reset at {url} failed ({type(error).__name__})") from None
    if not (reply.is_success or reply.status_code == 303):  # a 302 may lead to a login page
        raise Fault(f"the reset at {url} answered {reply.status_code}. Have it answer 2xx or 303.")


def _join(base: str, url: str) -> str:
    """Move a row's path or address to the instance at `base`, if there is one."""
    if url.startswith("/") or not base:
        return base + url
    _, _, path, query, fragment = urlsplit(url)
    return urlunsplit((*urlsplit(base)[:2], path, query, fragment))


async def _require_free(origin: str) -> None:
    """Or else episodes would change, and reset, an instance that someone else has started."""
    try:
        await require_up(origin)
    except Fault:
        return
    advice = f"Stop that, or put {PORT} in env.options.server."
    raise Fault(f"something listens at {origin} already. {advice}", retryable=False)
