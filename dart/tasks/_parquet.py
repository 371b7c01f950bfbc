"""The rows of a Parquet file. A small one can unpack to any size, so it is measured first."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow
import pyarrow.compute
import pyarrow.parquet
from pyarrow import types

from dart.config import ConfigError
from dart.tasks import _limits

_BATCH_ROWS = 256
_VALUE_BYTES = 4
"""The least that a number, or the offset of a text, takes up."""
_SHARED_PREFIXES = "DELTA_BYTE_ARRAY"


def read_parquet(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each row that has a value, after the words that say where it is."""
    try:
        with path.open("rb") as stream:
            number = 0
            for batch in _batches(path, stream):
                for row in batch.to_pylist():
                    number += 1
                    if any(value is not None for value in row.values()):
                        yield f"{path}: row {number}", row
    except (OSError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        reason = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise ConfigError(f"{path}: cannot be read as Parquet ({reason}). Check it.") from None


def _batches(path: Path, stream: BinaryIO) -> Iterator[Any]:
    file = pyarrow.parquet.ParquetFile(stream)
    if file.metadata.num_rows > _limits.MAX_ROWS_WITH_REPEATS:
        raise _limits.too_many_rows(path)
    chunks = list(_chunks(file.metadata))
    _require_fit(path, sum(chunk.total_uncompressed_size for _, _, chunk in chunks))
    _require_fit(path, sum(_fixed_bytes(file, column, chunk) for _, column, chunk in chunks))
    size = 0
    for expanded in _dictionary_bytes(stream, chunks):
        size += expanded
        _require_fit(path, size)

    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    size = 0
    for batch in file.iter_batches(_batch_rows(chunks), columns=names):
        columns = [one.cast(_plain_type(one.type), safe=False) for one in batch.columns]
        plain = pyarrow.RecordBatch.from_arrays(columns, batch.schema.names)
        size += plain.nbytes
        _require_fit(path, size)
        yield plain


def _require_fit(path: Path, size: int) -> None:
    if size > _limits.MAX_FILE_MIB * 2**20:
        raise ConfigError(f"{path}: unpacks to over {_limits.MAX_FILE_MIB} MiB. Split it.")


def _chunks(metadata: Any) -> Iterator[tuple[int, int, Any]]:
    """The number of each row group and column, with what the file states about that chunk."""
    for group in range(metadata.num_row_groups):
        row_group = metadata.row_group(group)
        for column in range(metadata.num_columns):
            yield group, column, row_group.column(column)


def _fixed_bytes(file: Any, column: int, chunk: Any) -> int:
    """A run of equal values is stored as one, but each of them is unpacked."""
    return int(chunk.num_values * max(file.schema.column(column).length, _VALUE_BYTES))


def _dictionary_bytes(stream: BinaryIO, chunks: list[tuple[int, int, Any]]) -> Iterator[int]:
    """The size of each chunk of texts that are stored once and repeated, without repeating them."""
    encoded = [
        (group, column, chunk)
        for group, column, chunk in chunks
        if chunk.physical_type == "BYTE_ARRAY"
        and chunk.has_dictionary_page
        and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)
    ]
    columns = {column for _, column, _ in encoded}
    file = pyarrow.parquet.ParquetFile(stream, read_dictionary=sorted(columns))
    for group, column, _ in encoded:
        table = file.reader.read_row_group(group, column_indices=[column])
        yield sum(_expanded_bytes(array) for array in table.column(0).chunks)


def _expanded_bytes(array: Any) -> int:
    """The bytes of the one column of texts that lies somewhere within this array."""
    if isinstance(array, pyarrow.ExtensionArray):
        return _expanded_bytes(array.storage)
    if types.is_dictionary(array.type):
        lengths = pyarrow.compute.binary_length(array.dictionary).take(array.indices)
        return pyarrow.compute.sum(lengths).as_py() or 0
    if types.is_struct(array.type):
        return _expanded_bytes(array.field(0))
    if types.is_nested(array.type):
        return _expanded_bytes(array.values)
    return int(array.nbytes)


def _batch_rows(chunks: list[tuple[int, int, Any]]) -> int:
    """Where texts share their start, each can be as long as its whole chunk."""
    sizes = [
        one.total_uncompressed_size for _, _, one in chunks if _SHARED_PREFIXES in one.encodings
    ]
    fitting = _limits.MAX_FILE_MIB * 2**20 // max([1, *sizes])
    return max(min(int(fitting), _BATCH_ROWS), 1)


def _plain_type(kind: Any) -> Any:
    """The type whose values are Python's own, and the same whether or not pandas is installed.

    Python's times end at microseconds, and pyarrow would ask pandas for finer ones.
    """
    if isinstance(kind, pyarrow.ExtensionType):  # such as pandas's periods, once it is imported
        return _plain_type(kind.storage_type)
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type)
    if types.is_timestamp(kind) and kind.unit == "ns":
        return pyarrow.timestamp("us", kind.tz)
    if types.is_duration(kind) and kind.unit == "ns":
        return pyarrow.duration("us")
    if types.is_time64(kind):
        return pyarrow.time64("us")
    if types.is_struct(kind):
        return pyarrow.struct([_plain_field(field) for field in kind])
    if types.is_map(kind):
        return pyarrow.map_(_plain_field(kind.key_field), _plain_field(kind.item_field))
    if types.is_fixed_size_list(kind):
        return pyarrow.list_(_plain_field(kind.value_field), kind.list_size)
    if types.is_list(kind) or types.is_large_list(kind):
        make = pyarrow.list_ if types.is_list(kind) else pyarrow.large_list
        return make(_plain_field(kind.value_field))
    return kind


def _plain_field(field: Any) -> Any:
    return field.with_type(_plain_type(field.type))
