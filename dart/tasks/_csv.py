"""CSV as spreadsheets save it. Every value stays text."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from dart.config import ConfigError
from dart.tasks import _limits

Line = tuple[int, list[str]]
"""A record, after the number of the line on which it starts."""

_DELIMITERS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
_DECLARED = re.compile(r'"?sep=(.)"?\n', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,/]*")
_NAME = re.compile(r"\s*[^\W\d][\w.-]*\s*")
_SENTENCE = re.compile(r"(\S+\s+){3,}\S*[?.]", re.DOTALL)
_MAX_TITLE_LINES = 10
_LOOK_AHEAD = _MAX_TITLE_LINES + 50
"""The records from which the header is told."""
_LINE = re.compile(r"[^\n]+\n?|\n")


@dataclass
class _Reading:
    """The file as one delimiter has it."""

    delimiter: str
    titles: list[Line]
    header: Line
    problem: str = ""
    is_one_column: bool = False


class _Records:
    """The records that are not blank, up to the first one that cannot be read.

    Each pass reads the text again, since a list of all cells would take many times its size.
    """

    def __init__(self, path: Path, text: str, delimiter: str) -> None:
        self.problem = ""
        """What ended a pass early."""
        self._path = path
        self._text = text
        self._delimiter = delimiter

    def __iter__(self) -> Iterator[Line]:
        lines = map(re.Match.group, _LINE.finditer(self._text))
        reader = csv.reader(lines, delimiter=self._delimiter, strict=True, skipinitialspace=True)
        limit = _limits.MAX_ROWS_WITH_REPEATS + _LOOK_AHEAD
        start = 1
        try:
            for count, cells in enumerate(reader):  # blank ones too, which take time as well
                if count > limit:
                    raise _limits.too_many_rows(self._path)
                if any(map(str.strip, cells)):
                    yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            self.problem = (
                f"{start}: has a stray quote ({error}). Double each quote within a value."
            )


def read_csv(path: Path, text: str, tell: Callable[[str], None]) -> Iterator[tuple[str, object]]:
    """Yield each row, after the words that say where it is."""
    delimiters = list(_DELIMITERS)
    if declared := _DECLARED.match(text):
        delimiters = [declared[1]]
        text = "\n" + text[declared.end() :]
    with _long_fields(len(text)):
        found = [reading for one in delimiters if (reading := _read(path, text, one))]
        reading = _choose(path, found) if found else _one_column(path, text)
        names = _column_names(path, reading, tell)
        records = _Records(path, text, reading.delimiter)
        for at, cells in islice(records, len(reading.titles) + 1, None):
            values = _filled(cells) if reading.is_one_column else cells
            if values != reading.header[1]:
                pairs = zip(names, values, strict=False)
                yield f"{path}:{at}", {name: value for name, value in pairs if name}


def _column_names(path: Path, reading: _Reading, tell: Callable[[str], None]) -> list[str]:
    """Return the header's names, or raise if the file is unsound or they may be no header."""
    if reading.problem:
        raise ConfigError(f"{path}:{reading.problem}")
    line = reading.header[0]
    names = [name.strip() for name in reading.header[1]]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(f"{path}:{line}: has the column {repeated[0]!r} twice. Rename one.")
    if reading.titles and _seems_data(reading):
        raise ConfigError(
            f"{path}:{reading.titles[0][0]}: may be a title, or the header of one column. "
            "Remove the title, or quote the values that hold a delimiter."
        )
    if number := next(filter(_NUMBER.fullmatch, names), None):
        raise ConfigError(
            f"{path}:{line}: holds the number {number}, so it is no header. Name the columns."
        )
    if sentence := next(filter(_SENTENCE.fullmatch, names), None):
        raise ConfigError(
            f"{path}:{line}: holds the sentence {sentence[:80]!r}, so it may be a task and no "
            "header. Give the columns short names."
        )
    if reading.titles:
        tell(f"{path}: took line {line} as the header, and left out the lines above it.")
    return names


def _seems_data(reading: _Reading) -> bool:
    """Column names are short, and none is a sentence."""
    names = reading.header[1]
    if _starts_with_names([*reading.titles, reading.header]):
        return not all(map(_NAME.fullmatch, names))
    return any(len(name.split()) > 4 or name.rstrip().endswith("?") for name in names)


def _starts_with_names(lines: list[Line]) -> bool:
    """A title has several words, the empty cells of a spreadsheet, or a blank line below it."""
    if len(lines) < 2 or lines[1][0] > lines[0][0] + 1:
        return False
    return all(map(_NAME.fullmatch, lines[0][1]))


def _choose(path: Path, readings: list[_Reading]) -> _Reading:
    """A later header is tried only if the earlier one, which may be a title, does not fit."""
    sound = [one for one in readings if not one.problem]
    if not sound:
        return max(readings, key=lambda one: len(one.header[1]))
    first = min(sound, key=lambda one: one.header[0])
    rivals = [one for one in sound if one.header[0] == first.header[0] and one is not first]
    if rivals:
        both = " or by ".join(_DELIMITERS[one.delimiter] for one in (first, *rivals))
        raise ConfigError(
            f"{path}:{first.header[0]}: may be split by {both}. Put sep=; or the like on a line "
            "above it."
        )
    return first


def _read(path: Path, text: str, delimiter: str) -> _Reading | None:
    """None if the delimiter does not give a header of several columns."""
    records = _Records(path, text, delimiter)
    lines = list(islice(records, _LOOK_AHEAD))
    filled = [sum(map(bool, map(str.strip, cells))) for _, cells in lines]
    most = max(filled, default=0)
    start = next((n for n, count in enumerate(filled) if count > max(most // 2, 1)), None)
    if _starts_with_names(lines) and filled[0] > 1:  # however many cells a faulty row has
        start = 0
    if start is None or start > _MAX_TITLE_LINES:
        return None
    line, names = lines[start]
    skipped = (cell for _, cells in lines[:start] for cell in cells)
    if delimiter == "," and any(";" in cell or "\t" in cell for cell in names):
        return None
    if delimiter == "|" and any("," in cell or ";" in cell for cell in skipped):
        return None
    named = [bool(name.strip()) for name in names]
    width = len(named) - named[::-1].index(True)
    problem = ""
    for at, cells in islice(records, start + 1, None):
        if len(cells) < width or _has_unnamed_value(cells, named):
            problem = (
                f"{at}: has {len(cells)} cells, split by {_DELIMITERS.get(delimiter, delimiter)}, "
                f"and line {line} names {sum(named)} columns. Give every value a named column, "
                "and quote any that holds the delimiter."
            )
            break
    return _Reading(delimiter, lines[:start], (line, names), records.problem or problem)


def _has_unnamed_value(cells: list[str], named: list[bool]) -> bool:
    """pandas writes its index, a number, into a first column that has no name."""
    if len(cells) == len(named) and all(named):
        return False
    stray = [n for n, cell in enumerate(cells) if cell.strip() and not any(named[n : n + 1])]
    return bool(stray) and not (stray == [0] and cells[0].strip().isdigit())


def _one_column(path: Path, text: str) -> _Reading:
    records = _Records(path, text, ",")
    split = next((at for at, cells in records if len(_filled(cells)) > 1), None)
    problem = records.problem
    lines = [(at, _filled(cells)) for at, cells in islice(records, 3)]
    if len(lines) > 2 and lines[1][0] > lines[0][0] + 1 and lines[2][0] == lines[1][0] + 1:
        problem = f"{lines[0][0]}: may be a title or the header. Remove it, or the blank line."
    if split:
        problem = f"{split}: has several cells, and no header names them. Add one, or quote it."
    return _Reading(",", [], lines[0] if lines else (1, []), problem, is_one_column=True)


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


@contextmanager
def _long_fields(size: int) -> Iterator[None]:
    """The limit is the whole process's, so it is put back."""
    before = csv.field_size_limit(max(size, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(before)
