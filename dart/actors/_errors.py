"""Errors as plain dicts, which cross processes and reach storage without being pickled."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypedDict
from urllib.parse import quote

import anyio

_MAX_TEXT = 20_000
_MAX_RELATED = 32
_MIN_SECRET = 6
_secrets: set[str] = set()


class ErrorDict(TypedDict):
    """An exception as plain data, which can be stored or sent to another process."""

    type: str
    module: str
    message: str
    traceback: str
    boundary: str
    """The part that failed, such as "policy" or "learner"."""
    retryable: bool
    """Whether the same request may succeed later."""
    cause: ErrorDict | None
    children: list[ErrorDict]
    """The members of an exception group."""


class Fault(Exception):
    """A foreseen failure, whose message says all that its reader needs.

    `boundary` names the part that failed, and `retryable` says whether trying again may help.
    """

    def __init__(self, message: str, *, boundary: str = "", retryable: bool = True) -> None:
        super().__init__(message)
        self.boundary = boundary
        self.retryable = retryable


class RemoteError(Exception):
    """Carries an error that was raised in another task or process, as the dict `error`."""

    def __init__(self, error: ErrorDict) -> None:
        super().__init__(headline(error))
        self.error, cause = error, error["cause"]
        while cause:
            self.add_note(f"Caused by {headline(cause)}")
            cause = cause["cause"]


def describe(exception: BaseException, boundary: str = "") -> ErrorDict:
    """Turn any exception into an `ErrorDict`. `boundary` is used if the exception names none."""
    return _describe(exception, boundary, seen=set())


def keep_secret(*secrets: str) -> None:
    """Mask these secrets in every error that is described from now on.

    A secret of fewer than six characters is not masked, since that would garble other words.
    """
    for secret in secrets:
        if len(secret) >= _MIN_SECRET:
            _secrets.update([secret, quote(secret, safe="")])


def masked(text: str) -> str:
    """`text` without the secrets that `keep_secret` was told."""
    for secret in sorted(_secrets, key=len, reverse=True):  # one may hold another
        text = text.replace(secret, "***")
    return text


def masked_error(error: ErrorDict) -> ErrorDict:
    """`error` without the secrets, which the process that described it was not told."""
    return {
        **error,
        "message": masked(error["message"]),
        "traceback": masked(error["traceback"]),
        "cause": error["cause"] and masked_error(error["cause"]),
        "children": [masked_error(child) for child in error["children"]],
    }


def headline(error: ErrorDict) -> str:
    """Return an error's type and message as `Type: message`."""
    return f"{error['type']}: {error['message']}" if error["message"] else error["type"]


@contextmanager
def boundary(name: str) -> Iterator[None]:
    """Attribute whatever the block raises to the part called `name`."""
    try:
        yield
    except Exception as exception:  # noqa: BLE001 - raised again as data
        raise RemoteError(describe(exception, name)) from None


@contextmanager
def deadline(seconds: float, doing: str, *, boundary: str = "") -> Iterator[None]:
    """Raise a `Fault` if the block takes longer than `seconds`. `doing` names the late work."""
    with anyio.move_on_after(seconds) as scope:
        yield
    if scope.cancelled_caught:
        raise Fault(f"{doing} took more than {seconds:g} s", boundary=boundary) from None


def _describe(exception: BaseException, boundary: str, seen: set[int]) -> ErrorDict:
    # Task groups wrap even a lone error, or many copies of one, and the wrapper says nothing.
    while isinstance(exception, BaseExceptionGroup) and _all_alike(exception.exceptions):
        exception = exception.exceptions[0]
    if isinstance(exception, RemoteError):
        return {**exception.error, "boundary": exception.error["boundary"] or boundary}
    seen.add(id(exception))
    retryable = isinstance(exception, OSError)
    if isinstance(exception, Fault):
        boundary = getattr(exception, "boundary", "") or boundary
        retryable = getattr(exception, "retryable", True)

    def related(other: BaseException | None) -> ErrorDict | None:
        if other is None or id(other) in seen or len(seen) >= _MAX_RELATED:
            return None
        return _describe(other, boundary, seen)

    members = exception.exceptions if isinstance(exception, BaseExceptionGroup) else ()
    context = None if exception.__suppress_context__ else exception.__context__
    return ErrorDict(
        type=_storable(type(exception).__qualname__),
        module=_storable(str(type(exception).__module__)),
        message=_storable(_message(exception)),
        traceback=_storable("".join(traceback.format_tb(exception.__traceback__))),
        boundary=boundary,
        retryable=retryable,
        children=[child for member in members if (child := related(member))],
        cause=related(context if exception.__cause__ is None else exception.__cause__),
    )


def _all_alike(exceptions: Sequence[BaseException]) -> bool:
    faults = all(isinstance(one, Fault) for one in exceptions)
    return len(exceptions) == 1 or (faults and len(set(map(_message, exceptions))) == 1)


def _message(exception: BaseException) -> str:
    try:
        return "\n".join([str(exception), *getattr(exception, "__notes__", ())])
    except Exception:  # noqa: BLE001 - a broken __str__ must not hide the error itself
        return "<its message could not be formatted>"


def _storable(text: str) -> str:
    text = masked(text)
    if len(text) > _MAX_TEXT:
        text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
    return text.encode(errors="backslashreplace").decode()
