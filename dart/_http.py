"""HTTP clients that are cheap to make, so that each episode can have its own.

One shared pool costs time in the square of its size.
"""

import ssl
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from dart._world import world

_CONNECT_TIMEOUT = 10
_KEEPALIVE = 3  # vLLM closes idle connections after 5 s


class _Client(httpx.AsyncClient):
    async def send(self, request: httpx.Request, **options: Any) -> httpx.Response:
        try:
            return await super().send(request, **options)
        except AttributeError as error:
            # uvloop drops the socket of a connection that is reset, while httpcore still uses it.
            if error.obj is not None or error.name is None:
                raise
            raise httpx.ReadError("the connection was reset", request=request) from None


def open_client(urls: Sequence[str] = ()) -> httpx.AsyncClient:
    """It uses the environment's proxy only for those of `urls` that are not on loopback."""
    if stand_in := world().network():
        return stand_in
    local = [
        host
        for host in (urlsplit(url).hostname or "" for url in urls)
        if host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")
    ]
    return _Client(
        verify=_tls(),
        trust_env=len(local) < len(urls),
        mounts={f"all://[{host}]" if ":" in host else f"all://{host}": None for host in local},
        timeout=httpx.Timeout(None, connect=_CONNECT_TIMEOUT),
        limits=httpx.Limits(keepalive_expiry=_KEEPALIVE),
    )


def error_message(body: bytes, secret: str = "") -> str:
    """The gist of an error body, which may be nested, flat, empty or not JSON."""
    try:
        document = msgspec.json.decode(body)
        error = document if "message" in document else document["error"]
        text = str(error["message"] if isinstance(error, dict) else error)
    except (ValueError, TypeError, KeyError, RecursionError):
        text = body[:2000].decode(errors="replace")
    return (
        " ".join((text.replace(secret, "***") if secret else text).split())[:500] or "(no message)"
    )


@cache
def _tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()  # slow enough to stall the loop if each client made one
