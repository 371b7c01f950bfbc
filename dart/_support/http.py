"""HTTP clients that are cheap to make, so that each episode can have its own.

One shared pool costs time in the square of its size.
"""

import ssl
from collections.abc import AsyncIterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import Any
from urllib.parse import urlsplit

import httpx
import msgspec

from dart._support.runtime import runtime

MAX_REPLY_MIB = 64
_TIMEOUTS = {"timeout": httpx.Timeout(None, connect=10).as_dict()}
_KEEPALIVE = 3  # vLLM closes idle connections after 5 s
_url = lru_cache(maxsize=4096)(httpx.URL)


class UnfitReply(httpx.HTTPError):
    """It was not read to its end. The message follows the word "sent"."""


class _Capped(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream
        self._chunks = aiter(stream)
        self._size = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        chunk = await anext(self._chunks)
        self._size += len(chunk)
        _require_small(self._size)
        return chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def _require_small(size: int) -> None:
    if size > MAX_REPLY_MIB * 2**20:
        raise UnfitReply(f"a reply over the limit of {MAX_REPLY_MIB} MiB")


async def _limit_body(response: httpx.Response) -> None:
    """Runs between the headers and the body."""
    # httpx would inflate each chunk without bound, before anything could count it.
    if response.headers.get("content-encoding", "").lower() not in ("", "identity"):
        raise UnfitReply("a compressed reply, though dart asked for a plain one")
    if (length := response.headers.get("content-length", "")).isdecimal():
        _require_small(int(length))
    if not length or "transfer-encoding" in response.headers:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Capped(response.stream)


class _Cookies(httpx.Cookies):
    def extract_cookies(self, response: httpx.Response) -> None:
        if "set-cookie" in response.headers:  # seldom, and finding that there is none is slow
            super().extract_cookies(response)


class _Client(httpx.AsyncClient):
    @cached_property
    def cookies(self) -> httpx.Cookies:
        return _Cookies()

    def build_request(self, method: str, url: httpx.URL | str, **given: Any) -> httpx.Request:
        """Without parsing the address and merging defaults each time."""
        parts = {name: given.get(name) for name in ("content", "json", "params")}
        parts["headers"] = {"accept-encoding": "identity", **(given.get("headers") or {})}
        return httpx.Request(method, _url(url), cookies=self.cookies, extensions=_TIMEOUTS, **parts)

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
    if stand_in := runtime().network():
        return stand_in
    local = [
        host
        for host in (urlsplit(url).hostname or "" for url in urls)
        if host in ("localhost", "::1", "0.0.0.0") or host.startswith("127.")
    ]
    return _Client(
        verify=_tls(),
        event_hooks={"response": [_limit_body]},
        trust_env=len(local) < len(urls),
        mounts={f"all://[{host}]" if ":" in host else f"all://{host}": None for host in local},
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
