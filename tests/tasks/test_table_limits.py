"""A table past a limit is refused before it is unpacked. bench/tables.py does this at full size."""

import gzip
import itertools
import tracemalloc

import pyarrow as pa
import pyarrow.parquet
import pytest

from dart import ConfigError
from dart.tasks import _limits
from dart.tasks._table import checked_rows, read_table

MIB = 2**20


@pytest.fixture(autouse=True)
def low_limits(monkeypatch):
    monkeypatch.setattr(_limits, "MAX_ROWS_WITH_REPEATS", 1000)
    monkeypatch.setattr(_limits, "MAX_FILE_MIB", 1)
    monkeypatch.setattr(_limits, "MAX_JSON_MIB_WITH_REPEATS", 2)


@pytest.mark.parametrize(
    ("name", "start", "repeated", "end"),
    [
        ("t.csv", "q,r\n", "ab,cd\n", ""),
        ("t.csv", "q\n", "ab\n", ""),
        ("t.csv", "q,r\n", "\n", "a,b"),
        ("t.jsonl", "", '{"a":1}\n', ""),
        ("t.json", "[", "{},", "{}]"),
        ("t.json", '{"data": [', "{},", "{}]}"),
    ],
    ids=["csv", "one column", "blank lines", "jsonl", "list", "wrapped list"],
)
def test_rows_past_the_limit_are_not_decoded(tmp_path, name, start, repeated, end):
    text = start + repeated * (MIB // len(repeated) - 100) + end
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(text.encode(), 1))
    tracemalloc.start()
    try:
        with pytest.raises(ConfigError, match="over the limit of 1,000 rows"):
            read_table(tmp_path / f"{name}.gz", print)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * MIB  # the file as bytes and as text


def repeated_text(count, kind=None):
    return pa.DictionaryArray.from_arrays([0] * count, pa.array(["x" * 100_000], kind))


def in_one_row(values):
    return pa.ListArray.from_arrays([0, len(values)], values)


UNPACKS = "unpacks to over 1 MiB"


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (lambda: pa.nulls(2000, pa.int8()), "over the limit of 1,000 rows"),
        (lambda: repeated_text(20), UNPACKS),
        (lambda: repeated_text(20, pa.large_string()).dictionary_decode(), UNPACKS),
        (lambda: in_one_row(repeated_text(20).dictionary_decode()), UNPACKS),
        (lambda: in_one_row(pa.StructArray.from_arrays([repeated_text(20)], ["a"])), UNPACKS),
        (lambda: in_one_row(pa.repeat(0, MIB)), UNPACKS),
        (lambda: pa.array([b"x" * 100_000] * 20, pa.binary(100_000)), UNPACKS),
    ],
    ids=["rows", "category", "text", "list of texts", "list of structs", "numbers", "fixed size"],
)
def test_a_small_parquet_file_is_measured_before_it_is_read(tmp_path, monkeypatch, column, message):
    pyarrow.parquet.write_table(pa.table({"a": column()}), tmp_path / "t.parquet")
    assert (tmp_path / "t.parquet").stat().st_size < MIB / 10
    monkeypatch.delattr(pyarrow.parquet.ParquetFile, "iter_batches")
    with pytest.raises(ConfigError, match=message):
        read_table(tmp_path / "t.parquet", print)


def test_a_large_row_that_repeats_for_ever_is_refused():
    with pytest.raises(ConfigError, match="over the limit of 2 MiB of rows, counting repeats"):
        checked_rows("rows", itertools.repeat(("row", {"text": "x" * 100_000})))


def test_the_limits_hold_over_all_shards(tmp_path):
    for number in range(3):
        (tmp_path / f"part-{number}.jsonl").write_text('{"a": 1}\n' * 400)
    with pytest.raises(ConfigError, match="over the limit of 1,000 rows"):
        read_table(tmp_path, print)
