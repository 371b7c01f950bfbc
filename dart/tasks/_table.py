"""A table of tasks in JSONL, JSON, CSV or Parquet."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from dart.config import ConfigError, read_text, require_extra
from dart.tasks._csv import read_csv

Row = dict[str, Any]
Placed = Iterable[tuple[str, Any]]
"""Each row, after the words that say where it is."""

MAX_ROWS = 500_000
MAX_MIB = 256
_SHAPE = 'Write one object for each task, such as {"question": "2+2", "result": "4"}.'


def read_table(path: Path, tell: Callable[[str], None]) -> list[Row]:
    suffix = path.suffix.lower()
    if suffix in (".parquet", ".pq"):
        return checked_rows(path, _parquet(path))
    if suffix not in (".jsonl", ".ndjson", ".json", ".csv", ".tsv"):
        raise ConfigError(
            f"{path}: is not named like a table. Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )
    text = read_text(path, max_mib=MAX_MIB)
    rows = read_csv(path, text, tell) if suffix in (".csv", ".tsv") else _json(path, text)
    return checked_rows(path, rows)


def checked_rows(source: object, placed: Placed) -> list[Row]:
    """As plain JSON data: dates become ISO text, bytes base64, and NaN null."""
    rows: list[Row] = []
    for place, row in placed:
        if not isinstance(row, dict):
            raise ConfigError(f"{place}: is not an object. {_SHAPE}")
        if len(rows) == MAX_ROWS:
            raise ConfigError(f"{source}: has over the limit of {MAX_ROWS:,} rows. Split it.")
        try:
            if row:
                rows.append(msgspec.json.decode(msgspec.json.encode(row)))
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ConfigError(f"{place}: cannot be put as JSON ({error}). Correct it.") from None
    if not rows:
        raise ConfigError(f"{source}: holds no task. Add at least one row.")
    return rows


def _json(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Objects one after another, or a list of them, whichever the file's name says."""
    decoder = json.JSONDecoder()
    end = 0
    line = 1
    documents: list[tuple[int, Any]] = []
    counted = 0
    while (start := _skip_blanks(text, end)) < len(text) and len(documents) <= MAX_ROWS:
        line = line + text.count("\n", counted, start)
        counted = start
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"{path}:{error.lineno}: is not JSON ({error.msg}). {_SHAPE}"
            ) from None
        except (ValueError, RecursionError):
            raise ConfigError(f"{path}:{line}: is too deep or too long. {_SHAPE}") from None
        documents.append((line, document))
    if len(documents) == 1 and (items := _wrapped(path, documents[0][1])) is not None:
        return ((f"{path}: item {number}", item) for number, item in enumerate(items, 1))
    return ((f"{path}:{line}", document) for line, document in documents)


def _skip_blanks(text: str, at: int) -> int:
    while at < len(text) and (text[at].isspace() or text[at] == "\ufeff"):  # of joined files
        at += 1
    return at


def _wrapped(path: Path, document: Any) -> list[Any] | None:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or path.suffix.lower() != ".json":
        return None
    if not any(isinstance(value, list | dict) for value in document.values()):
        return None
    if len(document) == 1 and isinstance(items := next(iter(document.values())), list):
        return items
    raise ConfigError(
        f"{path}: is one object, which may be one task or hold several. Make it a list. {_SHAPE}"
    )


def _parquet(path: Path) -> Iterator[tuple[str, Any]]:
    require_extra("parquet")
    import pyarrow
    import pyarrow.parquet

    try:
        with path.open("rb") as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            about = file.metadata
            size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
            too_large = ConfigError(f"{path}: unpacks to over {MAX_MIB} MiB. Split it.")
            if size > MAX_MIB * 2**20:
                raise too_large
            names = [one for one in file.schema_arrow.names if not one.startswith("__index_level_")]
            number = 0
            size = 0
            for batch in file.iter_batches(256, columns=names):
                size += batch.nbytes
                if size > MAX_MIB * 2**20:
                    raise too_large
                for row in batch.to_pylist():
                    number += 1
                    if any(value is not None for value in row.values()):
                        yield f"{path}: row {number}", row
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ConfigError(f"{path}: cannot be read as Parquet ({reason}). Check it.") from None
