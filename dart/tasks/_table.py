"""A table of tasks in JSONL, JSON, CSV or Parquet, in one file or in a folder of shards."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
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
"""For one file, once it is unpacked."""
_MAX_ROWS_WITH_REPEATS = 2_000_000
_MAX_JSON_MIB = 1024
"""For all of a table's distinct rows, as JSON."""
_KINDS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".pq")
_NO_DATA = re.compile(r"[._]|readme|license", re.IGNORECASE)
"""How the names begin of the files that may lie beside a table's shards."""
_SHAPE = 'Write one object for each task, such as {"question": "2+2", "result": "4"}.'


def read_table(path: Path, tell: Callable[[str], None]) -> list[Row]:
    """The rows of a file, or of every shard in a folder."""
    files = _shards(path) if path.is_dir() else [path]
    return checked_rows(path, (row for file in files for row in _rows_of(file, tell)))


def checked_rows(source: object, placed: Placed) -> list[Row]:
    """As plain JSON data: dates become ISO text, bytes base64, and NaN null.

    Equal rows become one object, so that a table which repeats its rows costs little memory.
    """
    rows: list[Row] = []
    distinct: dict[bytes, Row] = {}
    size = 0
    for number, (place, row) in enumerate(placed, 1):
        if not isinstance(row, dict):
            raise ConfigError(f"{place}: is not an object. {_SHAPE}")
        try:
            text = msgspec.json.encode(row, enc_hook=_plain)
            digest = hashlib.sha256(text).digest()
            if row and digest not in distinct:
                distinct[digest] = msgspec.json.decode(text)
                size += len(text)
        except (TypeError, ValueError, OverflowError, RecursionError) as error:
            raise ConfigError(f"{place}: cannot be put as JSON ({error}). Correct it.") from None
        if row:
            rows.append(distinct[digest])
        _require_within_limits(source, rows=number, distinct=len(distinct), size=size)
    if not rows:
        raise ConfigError(f"{source}: holds no task. Add at least one row.")
    return rows


def _require_within_limits(source: object, *, rows: int, distinct: int, size: int) -> None:
    if distinct > MAX_ROWS:
        limit = f"{MAX_ROWS:,} rows"
    elif rows > _MAX_ROWS_WITH_REPEATS:
        limit = f"{_MAX_ROWS_WITH_REPEATS:,} rows, counting repeats"
    elif size > _MAX_JSON_MIB * 2**20:
        limit = f"{_MAX_JSON_MIB} MiB of rows"
    else:
        return
    raise ConfigError(f"{source}: has over the limit of {limit}. Take a sample of it.")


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


def _rows_of(path: Path, tell: Callable[[str], None]) -> Placed:
    kind = _kind(path)
    if kind not in _KINDS:
        raise ConfigError(
            f"{path}: is not named like a table. Save it as .jsonl, .json, .csv, .tsv or .parquet."
        )
    if kind in (".parquet", ".pq"):
        return _parquet(path)
    text = read_text(path, max_mib=MAX_MIB)
    return read_csv(path, text, tell) if kind in (".csv", ".tsv") else _json(path, text)


def _kind(path: Path) -> str:
    """Its suffix, before any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _plain(value: Any) -> Any:
    """A value of pandas or NumPy, as one of Python's own."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if type(value).__name__ in ("datetime64", "timedelta64"):
        return value.astype(f"{type(value).__name__}[us]").item()  # in ns it would be an int
    if getattr(getattr(value, "dtype", None), "kind", "") in ("M", "m"):  # an array of those
        return list(value)
    for method in ("to_pytimedelta", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    if hasattr(value, "to_pydatetime"):
        return value.to_pydatetime(warn=False)
    raise TypeError(f"a {type(value).__name__} is no plain data")


def _json(path: Path, text: str) -> Iterator[tuple[str, Any]]:
    """Objects one after another, or a list of them, whichever the file's name says."""
    documents = _documents(path, text)
    first_two = list(islice(documents, 2))
    items = _wrapped(path, first_two[0][1]) if len(first_two) == 1 else None
    if items is not None:
        return ((f"{path}: item {number}", item) for number, item in enumerate(items, 1))
    return ((f"{path}:{line}", document) for line, document in chain(first_two, documents))


def _documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, after the number of the line that it begins on."""
    decoder = json.JSONDecoder()
    end = 0
    line = 1
    counted = 0
    while (start := _skip_blanks(text, end)) < len(text):
        line += text.count("\n", counted, start)
        counted = start
        try:
            document, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise ConfigError(
                f"{path}:{error.lineno}: is not JSON ({error.msg}). {_SHAPE}"
            ) from None
        except (ValueError, RecursionError):
            raise ConfigError(f"{path}:{line}: is too deep or too long. {_SHAPE}") from None
        yield line, document


def _skip_blanks(text: str, at: int) -> int:
    while at < len(text) and (text[at].isspace() or text[at] == "\ufeff"):  # of joined files
        at += 1
    return at


def _wrapped(path: Path, document: Any) -> list[Any] | None:
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or _kind(path) != ".json":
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
