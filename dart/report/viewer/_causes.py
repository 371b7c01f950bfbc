"""Which failures have the same cause."""

import hashlib
import re
import sys
from http import HTTPStatus

from msgspec import Struct

from dart.actors import ErrorDict

_CODES = "|".join(str(status.value) for status in HTTPStatus if status >= 400)
_CODES_WITH_PHRASES = "|".join(
    f"{status.value}(?=:? (?:client error: |server error: )?{re.escape(status.phrase)})"
    for status in HTTPStatus
    if status >= 400
)
_NAMED = r"(?:http(?:/[0-9.]+| error)?|status(?:[ _]code)?|error code)[ :='\"]+"
_ANSWERED = r"(?:answered|responded|replied|returned)(?: .*?with)? "
# As in "returned 404 rows", or "answered 500 of them".
_COUNTS_SOMETHING = r"[.,][0-9]| (?!(?:after|and|at|for|from|in|on|to|when|while|with)\b)[a-z]"
# A number alone may be a pixel, a size or a line. It is a status only where the words say so.
_STATUS = re.compile(
    rf"\b{_NAMED}({_CODES})\b|\b({_CODES_WITH_PHRASES})"
    rf"|\b{_ANSWERED}({_CODES})\b(?!{_COUNTS_SOMETHING})",
    re.IGNORECASE,
)
_QUOTED_NAME = re.compile(r"'([A-Za-z_][A-Za-z_.]+[0-9]{1,2})'")
"""Such as the module 'cv2', whose digit makes it no id."""
_PARTICULARS = re.compile(r"[\w-]*[0-9][\w.-]*")


class Failures(Struct):
    """Failures with one cause."""

    error: ErrorDict
    """The latest of them."""
    first: float
    last: float
    count: int = 1

    def add(self, time: float, error: ErrorDict) -> None:
        """Count one more, which is not older than the others."""
        self.error = error
        self.last = time
        self.count += 1


def cause_of(error: ErrorDict) -> str:
    """A key that errors share if they differ only in ids and numbers, other than an HTTP status."""
    words = [error["boundary"]]
    link: ErrorDict | None = error
    while link:
        lines = link["message"].strip().splitlines() or [""]  # a command's last has its exception
        said = f"{lines[0][:300]} {lines[-1][:300]}"
        statuses = ["".join(found) for found in _STATUS.findall(said)]
        words += [link["type"], _PARTICULARS.sub("#", said), *statuses, *_QUOTED_NAME.findall(said)]
        link = link["cause"] or next(iter(link["children"]), None)
    return sys.intern(hashlib.sha256("\n".join(words).encode()).hexdigest()[:12])


def count_failure(tally: dict[str, Failures], key: str, time: float, error: ErrorDict) -> None:
    """Add a failure to those with its key."""
    if key in tally:
        tally[key].add(time, error)
    else:
        tally[key] = Failures(error, time, time)
