import json

import pyarrow
import pyarrow.parquet
import pytest
from support.own import own_config

import dart
from dart.tasks import table_tasks
from dart.tasks._table import read_table

ROWS = [
    {"id": "a", "question": "Größe, in m;\nA) 1", "result": "2/3"},
    {"id": "b", "question": 'Say "7"', "result": "007"},
]
CSV = 'id,question,result\na,"Größe, in m;\nA) 1",2/3\nb,"Say ""7""",007\n'
SEMICOLONS = 'id;question;result\na;"Größe, in m;\nA) 1";2/3\n;;\nb;"Say ""7""";007\n'
JSONL = "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


def read(tmp_path, name, data):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_table(tmp_path / name, lambda _: None)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("t.csv", CSV),
        ("t.CSV", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("t.csv", SEMICOLONS.encode("utf-16")),
        ("t.csv", "sep=;\n" + SEMICOLONS),
        ("t.csv", "My questions;;\n;;\n" + SEMICOLONS),
        ("t.csv", "Questions, March\n\n" + SEMICOLONS),
        ("t.csv", "Questions\n" + CSV),
        ("t.csv", "\nMy questions\n\n" + CSV + "\n,,\n"),
        ("t.csv", "," + CSV.replace("\na,", "\n0,a,").replace("\nb,", "\n1,b,")),
        ("t.tsv", SEMICOLONS.replace(";", "\t").replace("m\t", "m;")),
        ("t.jsonl", JSONL.encode("utf-8-sig")),
        ("t.json", JSONL),
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t.json", json.dumps({"data": ROWS})),
    ],
)
def test_a_table_is_read_as_people_save_it(tmp_path, name, data):
    assert read(tmp_path, name, data) == ROWS


def test_parquet_with_calc_xs_columns(tmp_path):
    rows = [row | {"chain": "<result>1</result>", "source": "calc"} for row in ROWS]
    table = pyarrow.Table.from_pylist(rows).append_column("__index_level_0__", [[4, 9]])
    pyarrow.parquet.write_table(table, tmp_path / "train.parquet")
    assert read_table(tmp_path / "train.parquet", print) == rows


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("t.csv", "q,r\n1 + 1,2\nmore, cells,3\n", r"t.csv:3: has 3 cells"),
        ("t.csv", "q,q\n1,2\n", r"t.csv:1: has the column 'q' twice"),
        ("t.csv", "1+1,2\n2+2,4\n", r"t.csv:1: holds the number 2, so it is no header"),
        ("t.csv", "a|b,c\nd|e,f\n", r"t.csv:1: may be split by commas or by bars"),
        ("t.csv", 'q,r\n"open,2\n', r"t.csv:2: has a stray quote"),
        ("t.csv", "q,r\nOne, two, or six,one\nA, B, or C,A\n", r"t.csv:2: has 4 cells"),
        ("t.csv", "q,r\n1+1,2\na,b,c,d,e\n", r"t.csv:3: has 5 cells"),
        ("t.csv", "question\nlet a; b\nlet c; d\n", r"t.csv:1: may be a title, or the header"),
        ("t.csv", "question\n|x| = 2\n|y| = 3\n", r"t.csv:1: may be a title, or the header"),
        ("t.csv", "Who wrote the Iliad?,Homer\nAnd Faust?,Goethe", r"t.csv:1: holds the sentence"),
        ("t.csv", "q,r\n", r"t.csv: holds no task"),
        ("t.csv", "q\nGröße".encode("cp1252"), r"t.csv:2"),
        ("t.jsonl", '{"a": 1}\n\n{"a": }', r"t.jsonl:3: is not JSON"),
        ("t.jsonl", '{"a": 1}\n[1]', r"t.jsonl:2: is not an object"),
        ("t.jsonl", "[" * 100_000, r"t.jsonl:1: is too deep"),
        ("t.json", '{"train": [], "test": []}', r"may be one task or hold several"),
        ("t.parquet", "version https://git-lfs", r"cannot be read as Parquet"),
        ("t.xlsx", "PK", r"Save it as .jsonl"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_or_ambiguous_table_is_refused_with_its_cause(tmp_path, name, data, message):
    with pytest.raises(dart.ConfigError, match=message):
        read(tmp_path, name, data)


def test_a_table_past_the_row_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("dart.tasks._limits.MAX_ROWS", 3)
    lines = [f'{{"a": {number}}}\n' for number in range(4)]
    assert len(read(tmp_path, "t.jsonl", "".join(lines[:3]))) == 3
    with pytest.raises(dart.ConfigError, match="limit of 3 rows"):
        read(tmp_path, "t.jsonl", "".join(lines))


def test_ids_are_unique_and_outlast_a_change_of_order(tmp_path):
    rows = [{"id": 7}, {"id": "x", "n": 1}, {"id": "x", "n": 2}, {"n": 3}, {"n": 3}]
    told, found = [], []
    for order in (rows, rows[::-1]):
        tasks = table_tasks(own_config(tmp_path, None, rows=order), told.append)
        found.append({task.id: task.data for task in tasks})
    assert found[0] == found[1]
    assert [name.partition("-")[0] for name in found[0]] == ["7", "x", "x", "row"]
    assert told[0].endswith("played as that one: 1.")
