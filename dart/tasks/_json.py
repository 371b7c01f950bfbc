"""The rows of a JSON or JSONL file, decoded one at a time so that a limit ends the work."""

import json
import re
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from dart.config import ConfigError
from dart.tasks import _limits

SHAPE = 'Write one object for each task, such as {"question": "2+2", "result": "4"}.'

_BLANKS = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte-order marks
_WRAPPER = re.compile(r'\{\s*"(?:[^"\\]|\\.){0,1000}"\s*:\s*(?=\[)')
"""The start of an object whose first value is a list, as in `{"data": [...]}`."""
_DECODER = json.JSONDecoder()


def read_json(
    path: Path, text: str, *, may_wrap: bool, shape: str = SHAPE
) -> Iterator[tuple[str, Any]]:
    """Yield objects that follow one another, or the items of a list, each after its place.

    With `may_wrap`, the list may be the only value of an object. `shape` is the errors' advice.
    """
    reader = _Reader(path, text, shape)
    start = reader.skip_blanks(0)
    if text.startswith("[", start):
        end = yield from reader.items(start)
        if reader.skip_blanks(end) < len(text):
            raise ConfigError(f"{path}:{reader.line_of(start)}: is not an object. {shape}")
    elif may_wrap and (inner := reader.wrapped_list(start)):
        yield from reader.items(inner)
    else:
        yield from reader.documents(start, may_wrap=may_wrap)


class _Reader:
    def __init__(self, path: Path, text: str, shape: str) -> None:
        self._shape = shape
        self._path = path
        self._text = text

    def documents(self, start: int, *, may_wrap: bool) -> Iterator[tuple[str, Any]]:
        """Each value from `start` on, placed by the line that it begins on."""
        line = self.line_of(start)
        is_first = True
        while start < len(self._text):
            document, end = self._decode(start)
            following = self.skip_blanks(end)
            if may_wrap and is_first and following == len(self._text) and _is_nested(document):
                raise ConfigError(
                    f"{self._path}: is one object, which may be one task or hold several. "
                    f"Make it a list. {self._shape}"
                )
            yield f"{self._path}:{line}", document
            line += self._text.count("\n", start, following)
            start = following
            is_first = False

    def items(self, start: int) -> Generator[tuple[str, Any], None, int]:
        """Each item of the list that opens at `start`. It returns where the list ends."""
        at = self.skip_blanks(start + 1)
        if self._text.startswith("]", at):
            return at + 1
        number = 0
        while True:
            item, end = self._decode(at)
            number += 1
            yield f"{self._path}: item {number}", item
            at = self.skip_blanks(end)
            if self._text.startswith("]", at):
                return at + 1
            if not self._text.startswith(",", at):
                raise self._not_json(self.line_of(at), "Expecting ',' delimiter")
            at = self.skip_blanks(at + 1)

    def wrapped_list(self, start: int) -> int | None:
        """Where the list opens, if the text is one object that holds nothing else."""
        wrapper = _WRAPPER.match(self._text, start)
        if wrapper is None:
            return None
        items = self.items(wrapper.end())
        try:
            for _ in range(_limits.MAX_ROWS_WITH_REPEATS + 1):
                next(items)
        except StopIteration as stop:
            at = self.skip_blanks(stop.value)
            is_last = self._text.startswith("}", at) and self.skip_blanks(at + 1) == len(self._text)
            return wrapper.end() if is_last else None
        raise _limits.too_many_rows(self._path)

    def skip_blanks(self, at: int) -> int:
        blanks = _BLANKS.match(self._text, at)
        return blanks.end() if blanks else at

    def line_of(self, at: int) -> int:
        return self._text.count("\n", 0, at) + 1

    def _decode(self, start: int) -> tuple[Any, int]:
        try:
            return _DECODER.raw_decode(self._text, start)
        except json.JSONDecodeError as error:
            raise self._not_json(error.lineno, error.msg) from None
        except (ValueError, RecursionError):
            place = f"{self._path}:{self.line_of(start)}"
            raise ConfigError(f"{place}: is too deep or too long. {self._shape}") from None

    def _not_json(self, line: int, reason: str) -> ConfigError:
        return ConfigError(f"{self._path}:{line}: is not JSON ({reason}). {self._shape}")


def _is_nested(document: Any) -> bool:
    if not isinstance(document, dict):
        return False
    return any(isinstance(value, list | dict) for value in document.values())
