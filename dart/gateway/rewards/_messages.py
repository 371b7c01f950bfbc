"""What dart and a reward's processes tell each other, as one line of JSON for each message."""

import json
from typing import Any, TypeVar

import msgspec

from dart.actors import ErrorDict

Message = TypeVar("Message", bound=msgspec.Struct)

_MAX_DEPTH = 100
_MAX_INTEGER_BITS = 10_000  # Python refuses to write an integer of over 4,300 digits


class Setup(msgspec.Struct):
    """Tells the template process which reward to serve."""

    reference: str
    path: list[str]
    arguments: list[str]
    may_keep_state: bool
    """If so, each worker imports the reward for itself, and nothing checks its state."""


class Imported(msgspec.Struct):
    """The template's answer: the state of the reward as it is there, or why the import failed."""

    pid: int
    state: dict[str, str] = {}
    error: ErrorDict | None = None


class Started(msgspec.Struct):
    """A worker's first message."""

    pid: int


class Call(msgspec.Struct):
    """One answer to score, with the surroundings that dart's own process has now."""

    arguments: list[Any]
    keywords: dict[str, Any]
    variables: dict[str, str]
    folder: str
    state: dict[str, str]
    """That of the reward in dart's process, where more of its modules may have been imported."""


class Result(msgspec.Struct):
    """A worker's answer to a call. It has a score, an error or a reason to leave the workers."""

    score: dict[str, Any] | None = None
    """The fields of a `Score`."""
    error: ErrorDict | None = None
    why_not: str = ""
    stdout: str = ""
    stderr: str = ""


def encode(message: msgspec.Struct) -> bytes:
    """Return the message's line. Unlike msgspec, `json` keeps NaN and half a surrogate pair."""
    return json.dumps(msgspec.structs.asdict(message)).encode() + b"\n"


def decode(line: bytes, kind: type[Message]) -> Message:
    """Return the message on this line."""
    return kind(**json.loads(line))


def find_unplain(value: object, depth: int = 0) -> type | None:
    """Return the type of a part of `value` that would not arrive unchanged, if it has one."""
    if value is None or type(value) in (bool, float, str):
        return None
    if type(value) is int and value.bit_length() <= _MAX_INTEGER_BITS:
        return None
    if type(value) is list:
        parts = value
    elif type(value) is dict and all(type(key) is str for key in value):
        parts = list(value.values())
    else:
        return type(value)
    if depth == _MAX_DEPTH:
        return type(value)
    return next(filter(None, (find_unplain(part, depth + 1) for part in parts)), None)
