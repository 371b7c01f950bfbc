"""One request to the judge's server, and the one place where its failures become errors."""

from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

import anyio
import httpx
import msgspec
from msgspec import Meta, Struct

from dart._support.http import UnfitReply, error_message, open_client
from dart._support.reasoning import with_reasoning
from dart._support.runtime import runtime
from dart.actors import Fault, keep_secret
from dart.actors._errors import masked
from dart.config import JudgeConfig
from dart.policy._messages import ReplyMessage
from dart.rollout.judge._verdict import Unreadable

_ROUTE = "/chat/completions"
_TRANSIENT = (408, 409, 425, 429)
_FIXES = {
    401: "Check judge.api_key.",
    403: "Check judge.api_key.",
    404: "Check judge.url and judge.model.",
}
_OTHER_FIX = "Check judge.url, judge.options, judge.max_tokens and judge.max_images."
_CUT_OFF = {
    "length": "was cut off. Raise judge.max_tokens",
    "content_filter": "was cut off by its server's filter",
    "abort": "was cut off by its server",
    "error": "was cut off by its server",
}


class JudgeUnusable(Fault):
    """No episode can be judged, so the run stops."""

    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="judge", retryable=False)


class Unavailable(Fault):
    """The server gave no answer, and may give one later."""

    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="judge")


class RateLimited(Unavailable):
    """The server asked for fewer requests."""


class TimedOut(Unavailable):
    """The server took a request, and did not answer it in time."""


class Refused(Fault):
    """The server will not take this request, however often it is sent."""

    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="judge", retryable=False)


class _Choice(Struct):
    message: ReplyMessage
    finish_reason: str | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]


class JudgeServer:
    """Sends up to `judge.max_concurrent` requests at once, and none before a Retry-After."""

    def __init__(self, settings: JudgeConfig, longest_wait: float) -> None:
        keep_secret(settings.api_key)
        base = settings.url.rstrip("/").removesuffix(_ROUTE)
        self._url = base if urlsplit(base).path else f"{base}/v1"
        self._settings = settings
        self._longest_wait = longest_wait
        self._turns = anyio.Semaphore(settings.max_concurrent)
        self._not_before = 0.0
        self.is_answering = False
        """Whether the request that ended last got an answer."""

    def __str__(self) -> str:
        return f"the judge at {self._url}"

    async def complete(self, messages: list[dict[str, Any]]) -> str:
        """Return the answer and its reasoning. Raises `Unavailable`, `Refused` or `Unreadable`."""
        try:
            choice = await self._request(messages)
        except Fault:
            self.is_answering = False
            raise
        self.is_answering = True
        answer = masked(with_reasoning(choice.message.content or "", choice.message.thought))
        if choice.finish_reason in _CUT_OFF:
            raise Unreadable(_CUT_OFF[choice.finish_reason], answer)
        return answer

    async def _request(self, messages: list[dict[str, Any]]) -> _Choice:
        async with self._turns:
            body = await runtime().on_disk(partial(self._encode, messages))
            # Another request may put it off again meanwhile.
            while anyio.current_time() < self._not_before:  # noqa: ASYNC110
                await anyio.sleep_until(self._not_before)
            reply = await self._post(body)
            if reply.status_code != 200:
                wait = min(_retry_after(reply), self._longest_wait)
                self._not_before = max(self._not_before, anyio.current_time() + wait)
                raise self._failure(reply)
        return self._choice_in(reply.content)

    def _encode(self, messages: list[dict[str, Any]]) -> bytes:
        settings = self._settings
        fields = {"model": settings.model, "messages": messages, **settings.options}
        if "max_completion_tokens" not in fields:  # some servers take only that one
            fields["max_tokens"] = settings.max_tokens
        return msgspec.json.encode(fields)

    async def _post(self, body: bytes) -> httpx.Response:
        settings = self._settings
        headers = {"content-type": "application/json"}
        if settings.api_key:
            headers["authorization"] = f"Bearer {settings.api_key}"
        try:
            async with open_client([self._url]) as client:
                with anyio.move_on_after(settings.timeout):
                    return await client.post(self._url + _ROUTE, content=body, headers=headers)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unavailable(
                f"cannot connect to {self} ({str(error) or 'timed out'}). "
                "Start it, or correct judge.url."
            ) from None
        except UnfitReply as error:
            raise Unavailable(f"{self} sent {error}") from None
        except httpx.HTTPError as error:
            reason = f"{type(error).__name__} {error}".strip()
            raise Unavailable(f"lost the connection to {self} ({reason})") from None
        raise TimedOut(f"{self} took more than {settings.timeout:g} s (judge.timeout)")

    def _failure(self, reply: httpx.Response) -> Fault:
        status = reply.status_code
        said = error_message(reply.content, self._settings.api_key).rstrip(".")
        message = f"{self} answered {status}: {said}."
        if status == 429:
            return RateLimited(message)
        if status >= 500 or status in _TRANSIENT:
            return Unavailable(message)
        return Refused(f"{message} {_FIXES.get(status, _OTHER_FIX)}")

    def _choice_in(self, body: bytes) -> _Choice:
        try:
            return msgspec.json.decode(body, type=_Completion).choices[0]
        except (ValueError, RecursionError):
            said = error_message(body, self._settings.api_key)
            raise Unavailable(f"{self} sent no chat completion, but: {said:.200}") from None


def _retry_after(reply: httpx.Response) -> float:
    """The seconds that the header asks for, as a number or a date. 0 if there is none."""
    value = reply.headers.get("retry-after", "")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - runtime().now() if date else float(value)
    except (ValueError, OverflowError):
        return 0
    return seconds if seconds > 0 else 0  # it may be NaN
