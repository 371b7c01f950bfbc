"""One emulator server's routes. Its lists name every token, so they are never quoted."""

from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TypeVar
from urllib.parse import urlsplit

import httpx
import msgspec
from msgspec import Struct

from dart._support.http import UnfitReply, error_message, open_client
from dart._support.runtime import runtime
from dart.actors import Fault, deadline

Body = TypeVar("Body")

STOP_TIMEOUT = 120
_QUERY_TIMEOUT = 20
_WRONG_TOKEN = "Correct env.token, or OSWORLD_TOKEN."


class Vm(Struct, frozen=True):
    emulator_id: str
    server_port: int = 0
    chromium_port: int = 0
    vnc_port: int = 0
    vlc_port: int = 0
    start_time: float | None = None


class Quota(Struct, frozen=True):
    current: int
    """Includes VMs that are still booting, which no list shows."""
    limit: int


@dataclass(frozen=True)
class Listing:
    vms: list[Vm]
    time: float
    """By the server's clock, like the VMs' start times."""


class Refused(Fault):
    """The request certainly had no effect."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message, boundary="environment", retryable=status not in (401, 403))
        self.status = status


class _Started(Struct):
    data: Vm


class _Listed(Vm, frozen=True):
    token: str | None = None


class Emulator:
    def __init__(self, url: str, token: str) -> None:
        self.url = url.rstrip("/")
        self.host = urlsplit(url).hostname or ""
        self._token = token

    async def quota(self) -> Quota:
        reply = await self._request("GET", "/tokens", _QUERY_TIMEOUT)
        if quota := self._decode(reply, dict[str, Quota]).get(self._token):
            return quota
        raise Refused(f"{self} does not know the token. {_WRONG_TOKEN}", 403)

    async def list(self) -> Listing:
        """This token's VMs. They are picked out here, to keep the token out of the URL."""
        reply = await self._request("GET", "/emulators", _QUERY_TIMEOUT)
        vms = [vm for vm in self._decode(reply, tuple[_Listed, ...]) if vm.token == self._token]
        try:
            now = parsedate_to_datetime(reply.headers["date"]).timestamp()
        except (KeyError, ValueError):
            now = runtime().now()
        return Listing([Vm(vm.emulator_id, start_time=vm.start_time) for vm in vms], now)

    async def start(self, timeout: float) -> Vm:
        """Unless the error is `Refused`, a VM may still boot."""
        return self._decode(await self._request("POST", "/start_emulator", timeout), _Started).data

    async def stop(self, emulator_id: str) -> bool:
        """Tell whether the server knew the VM."""
        try:
            await self._request("POST", "/stop_emulator", STOP_TIMEOUT, emulator_id=emulator_id)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def __str__(self) -> str:
        return f"the emulator server at {self.url}"

    async def _request(
        self, method: str, route: str, timeout: float, **body: str
    ) -> httpx.Response:
        headers = {"authorization": f"Bearer {self._token}"}
        try:
            with deadline(timeout, f"{route} on {self}", boundary="environment"):
                # A fresh connection, since a failure on a reused one leaves the effect in doubt.
                async with open_client() as client:
                    reply = await client.request(
                        method,
                        self.url + route,
                        headers=headers,
                        json=body if method == "POST" else None,
                    )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Refused(
                f"cannot connect to {self} ({str(error) or 'timed out'}). "
                "Start it, or correct env.urls."
            ) from None
        except UnfitReply as error:
            raise Fault(f"{self} sent {error}", boundary="environment") from None
        except httpx.HTTPError as error:
            message = f"lost the connection to {self} during {route} ({type(error).__name__})"
            raise Fault(message, boundary="environment") from None
        if reply.status_code == 200:
            return reply
        said = error_message(reply.content, self._token)
        advice = f" {_WRONG_TOKEN}" if reply.status_code in (401, 403) else ""
        message = f"{self} answered {route} with {reply.status_code}: {said}{advice}"
        if reply.status_code in (502, 504):  # a proxy gave up, and the server may go on
            raise Fault(message, boundary="environment")
        raise Refused(message, reply.status_code)

    def _decode(self, reply: httpx.Response, kind: type[Body]) -> Body:
        try:
            return msgspec.json.decode(reply.content, type=kind, strict=False)
        except (ValueError, RecursionError):
            raise Fault(
                f"{reply.url} did not answer like an emulator server. Check env.urls.",
                boundary="environment",
            ) from None
