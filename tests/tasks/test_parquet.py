"""Parquet's values, with and without pandas."""

import datetime
import decimal
import json
import subprocess
import sys
import uuid

import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest

from dart.tasks._table import read_table

NS = 1_767_323_045_123_456_789
AT = "2026-01-02T03:04:05.123456"
TIMESTAMP = pa.timestamp("ns")
COLUMNS = {
    "timestamp": (pa.array([NS], TIMESTAMP), AT),
    "utc": (pa.array([NS], pa.timestamp("ns", "UTC")), AT + "Z"),
    "offset": (pa.array([NS], pa.timestamp("ns", "+01:00")), "2026-01-02T04:04:05.123456+01:00"),
    "duration": (pa.array([1_500_000_001], pa.duration("ns")), "PT1.5S"),
    "time": (pa.array([1_500_000_001], pa.time64("ns")), "00:00:01.500000"),
    "list": (pa.array([[NS, None]], pa.list_(TIMESTAMP)), [AT, None]),
    "large list": (pa.array([[NS]], pa.large_list(TIMESTAMP)), [AT]),
    "fixed list": (pa.array([[NS]], pa.list_(TIMESTAMP, 1)), [AT]),
    "struct": (pa.array([{"a": [NS]}], pa.struct([("a", pa.list_(TIMESTAMP))])), {"a": [AT]}),
    "map": (pa.array([[("k", NS)]], pa.map_(pa.string(), TIMESTAMP)), [["k", AT]]),
    "texts": (pa.array([[("k", "v")]], pa.map_(pa.string(), pa.string())), [["k", "v"]]),
    "chat.messages": (pa.array([[{"n": 1, "role": "user"}]]), [{"n": 1, "role": "user"}]),
    "category": (pa.array(["a"]).dictionary_encode(), "a"),
    "large text": (pa.array(["a"], pa.large_string()), "a"),
    "text view": (pa.array(["a"], pa.string_view()), "a"),
    "json": (pa.array(["{}"], pa.json_()), "{}"),
    "date": (pa.array([datetime.date(2026, 1, 2)]), "2026-01-02"),
    "decimal": (pa.array([decimal.Decimal("0.25")]), "0.25"),
    "half": (pa.array([0.5]).cast(pa.float16()), 0.5),
    "nan": (pa.array([float("nan")]), None),
    "unsigned": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    "bytes": (pa.array([b"\xff"]), "/w=="),
    "uuid": (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), str(uuid.UUID(int=1))),
    "null": (pa.array([None]), None),
    "period": (pa.array(pandas.period_range("1970-03", periods=1, freq="M")), 2),
    "interval": (pa.array(pandas.interval_range(0, 1).array), {"left": 0, "right": 1}),
}
EXPECTED = [{name: value for name, (_, value) in COLUMNS.items()}]
WITHOUT_PANDAS = """
import json, pathlib, sys

class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, NoPandas())
from dart.tasks._table import read_table
print(json.dumps(read_table(pathlib.Path(sys.argv[1]), print)))
"""


@pytest.fixture
def file(tmp_path):
    table = pa.table({name: array for name, (array, _) in COLUMNS.items()})
    pyarrow.parquet.write_table(table, tmp_path / "tasks.parquet")
    return tmp_path / "tasks.parquet"


def test_every_type_is_read(file):
    assert read_table(file, print) == EXPECTED


@pytest.mark.slow
def test_every_type_is_read_alike_without_pandas(file):
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_PANDAS, file], timeout=60)
    assert json.loads(printed) == EXPECTED


def test_sparks_timestamps_are_read(tmp_path):
    table = pa.table({"at": pa.array([NS], TIMESTAMP)})
    pyarrow.parquet.write_table(table, tmp_path / "t.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "t.parquet", print) == [{"at": AT}]


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
def test_texts_in_each_encoding_are_read(tmp_path, encoding):
    rows = [{"text": f"text {number}"} for number in range(600)]
    options = {"use_dictionary": False, "column_encoding": encoding, "row_group_size": 400}
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "t.parquet", **options)
    assert read_table(tmp_path / "t.parquet", print) == rows
