"""A table of tasks in JSONL, JSON, CSV or Parquet, in one file or in a folder of shards."""

import hashlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from dart.config import ConfigError, read_text, require_extra
from dart.tasks import _limits
from dart.tasks._csv import read_csv
from dart.tasks._json import SHAPE, read_json
from dart.tasks._values import plain_value

Row = dict[str, Any]
Placed = Iterable[tuple[str, Any]]
"""Each row, after the words that say where it is."""
RowCheck = Callable[[Row], None]
"""Raises `BadRow`, which is then reported with the row's place."""

_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".pq")
_NO_DATA = re.compile(r"[._]|readme|license", re.IGNORECASE)
"""How the names begin of the files that may lie beside a table's shards."""
_NOT_JSON = (TypeError, ValueError, OverflowError, RecursionError)


class BadRow(ValueError):
    """A row cannot be used. The message follows the row's place, and ends with the fix."""


def read_table(path: Path, tell: Callable[[str], None], check: RowCheck | None = None) -> list[Row]:
    """The rows of a file, or of every shard in a folder."""
    return checked_rows(path, placed_rows(path, SHAPE, tell), check)


def placed_rows(path: Path, shape: str, tell: Callable[[str], None] = lambda note: None) -> Placed:
    """Yield a table's rows as they were written. `shape` is the advice on what a row looks like."""
    for file in _shards(path) if path.is_dir() else [path]:
        yield from _rows_of(file, shape, tell)


def checked_rows(source: object, placed: Placed, check: RowCheck | None = None) -> list[Row]:
    """As plain JSON data: dates become ISO text, bytes base64, and NaN null.

    Equal rows become one object, so that a table which repeats its rows costs little memory.
    Rows stay text until all are counted, since objects can take twenty times the room.
    """
    encoder = msgspec.json.Encoder(enc_hook=plain_value)
    numbers: dict[bytes, int] = {}
    texts: list[tuple[str, bytes]] = []
    order: list[int] = []
    tally = _Tally(source)
    for place, row in placed:
        if not isinstance(row, dict):
            raise ConfigError(f"{place}: is not an object. {SHAPE}")
        try:
            text = encoder.encode(row)
        except _NOT_JSON as error:
            raise _not_json(place, error) from None
        digest = hashlib.sha256(text).digest()
        is_new = bool(row) and digest not in numbers
        tally.count(len(text), is_new=is_new)
        if is_new:
            numbers[digest] = len(texts)
            texts.append((place, text))
        if row:
            order.append(numbers[digest])
    if not order:
        raise ConfigError(f"{source}: holds no task. Add at least one row.")
    distinct = _decoded(texts, check)
    return [distinct[number] for number in order]


class _Tally:
    """Counts a table's rows and bytes, and refuses the first row that is past a limit."""

    def __init__(self, source: object) -> None:
        self._source = source
        self._rows = 0
        self._bytes = 0
        self._distinct_rows = 0
        self._distinct_bytes = 0

    def count(self, size: int, *, is_new: bool) -> None:
        self._rows += 1
        self._bytes += size
        if is_new:
            self._distinct_rows += 1
            self._distinct_bytes += size
        if self._distinct_rows > _limits.MAX_ROWS:
            raise _limits.over_the_limit(self._source, f"{_limits.MAX_ROWS:,} rows")
        if self._rows > _limits.MAX_ROWS_WITH_REPEATS:
            raise _limits.too_many_rows(self._source)
        if self._distinct_bytes > _limits.MAX_JSON_MIB * 2**20:
            raise _limits.over_the_limit(self._source, f"{_limits.MAX_JSON_MIB} MiB of rows")
        if self._bytes > _limits.MAX_JSON_MIB_WITH_REPEATS * 2**20:
            limit = f"{_limits.MAX_JSON_MIB_WITH_REPEATS} MiB of rows, counting repeats"
            raise _limits.over_the_limit(self._source, limit)


def _decoded(texts: list[tuple[str, bytes]], check: RowCheck | None) -> list[Row]:
    """Decode the rows in their order. It empties `texts`, so that no row is held twice."""
    rows = []
    texts.reverse()
    while texts:
        place, text = texts.pop()
        try:
            rows.append(msgspec.json.decode(text))
        except _NOT_JSON as error:
            raise _not_json(place, error) from None
        try:
            if check:
                check(rows[-1])
        except BadRow as flaw:
            raise ConfigError(f"{place}: {flaw}") from None
    return rows


def _not_json(place: str, error: Exception) -> ConfigError:
    return ConfigError(f"{place}: cannot be put as JSON ({error}). Correct it.")


def _shards(folder: Path) -> list[Path]:
    shards = sorted(path for path in folder.iterdir() if not _NO_DATA.match(path.name))
    if not shards:
        raise ConfigError(f"{folder}: holds no table. Name a file, or a folder of shards.")
    # A data set's folder often holds its test split too, which must not be trained on.
    families = {re.sub(r"[0-9a-f]{16,}|[0-9]+", "N", shard.name): shard for shard in shards}
    if len(families) > 1:
        first, second, *_ = (shard.name for shard in families.values())
        raise ConfigError(
            f"{folder}: holds {first} and {second}, which are not numbered shards of one table. "
            "Name one file, or give each table a folder."
        )
    return shards


def _rows_of(path: Path, shape: str, tell: Callable[[str], None]) -> Placed:
    kind = _kind(path)
    if kind not in _KINDS:
        raise ConfigError(
            f"{path}: is not named like a table. Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )
    if kind in (".parquet", ".pq"):
        require_extra("parquet")
        from dart.tasks._parquet import read_parquet  # it imports that extra

        return read_parquet(path)
    text = read_text(path, max_mib=_limits.MAX_FILE_MIB)
    if kind in (".csv", ".tsv"):
        return read_csv(path, text, tell)
    return read_json(path, text, may_wrap=kind == ".json", shape=shape)


def _kind(path: Path) -> str:
    """Its suffix, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
