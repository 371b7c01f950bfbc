"""Requests to one model server, and the one place where their failures become errors."""

from collections.abc import AsyncIterator

import httpx
import msgspec

from dart._support.http import UnfitReply, error_message
from dart.actors import Fault, deadline
from dart.policy._protocol import ContextFull, is_context_full


class Refused(Fault):
    """The server answered with an error."""

    def __init__(self, message: str, status: int, boundary: str = "policy") -> None:
        super().__init__(message, boundary=boundary, retryable=status >= 500 or status == 429)
        self.status = status


class Unanswered(Fault):
    """The server took a request, and did not answer it in time."""


def unfit(message: str) -> Fault:
    """An error that no retry mends."""
    return Fault(message, boundary="policy", retryable=False)


class ServerClient:
    def __init__(self, url: str, api_key: str, timeout: float, section: str = "policy") -> None:
        """`section` is the part of the config that names the server."""
        self.url = url.rstrip("/").removesuffix("/v1")
        self.timeout = timeout
        self._api_key = api_key
        self._section = section

    def __str__(self) -> str:
        kind = "model" if self._section == "policy" else f"{self._section}'s"
        return f"the {kind} server at {self.url}"

    async def post(self, client: httpx.AsyncClient, route: str, **fields: object) -> bytes:
        return await self.send(client, route, [msgspec.json.encode(fields)])

    async def send(self, client: httpx.AsyncClient, route: str, pieces: list[bytes]) -> bytes:
        """With no pieces, a GET."""
        section = self._section
        headers = {"authorization": f"Bearer {self._api_key}"} if self._api_key else {}
        if pieces:
            headers["content-type"] = "application/json"
            headers["content-length"] = str(sum(map(len, pieces)))
        method, content = ("POST", _Body(pieces)) if pieces else ("GET", None)
        try:
            with deadline(self.timeout, f"{route} on {self}", boundary=section):
                reply = await client.request(
                    method, self.url + route, content=content, headers=headers
                )
        except Fault as overdue:
            raise Unanswered(str(overdue), boundary=section) from None
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Fault(
                f"cannot connect to {self} ({str(error) or 'timed out'}). "
                f"Start it, or correct {section}.urls.",
                boundary=section,
            ) from None
        except UnfitReply as error:
            raise Fault(f"{self} sent {error}", boundary=section) from None
        except httpx.HTTPError as error:
            reason = f"{type(error).__name__} {error}".strip()
            raise Fault(f"lost the connection to {self} ({reason})", boundary=section) from None
        if reply.status_code == 200:
            return reply.content
        said = error_message(reply.content, self._api_key)
        if is_context_full(reply.status_code, said):
            raise ContextFull(said, boundary=section, retryable=False)
        if reply.status_code in (401, 403):
            said = f"{said.rstrip('.')}. Check {section}.api_key."
        raise Refused(f"{self} answered {reply.status_code}: {said}", reply.status_code, section)


class _Body:
    """Not a generator, which trio would complain of when a request is cancelled half-way."""

    def __init__(self, pieces: list[bytes]) -> None:
        self._pieces = iter(pieces)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if (piece := next(self._pieces, None)) is None:
            raise StopAsyncIteration
        return piece
