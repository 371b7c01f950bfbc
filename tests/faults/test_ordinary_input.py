"""Input as programs and people really write it."""

import datetime
import gzip
import itertools
import json
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import numpy
import pandas
import pyarrow
import pytest
from msgspec.structs import replace
from support.fake_env import Game
from support.own import own_config
from support.runs import game_config

from dart import ConfigError
from dart.actors import Child
from dart.agents._plain import PlainAgent
from dart.agents.uitars._actions import is_garbled, read_actions
from dart.calculator import reward
from dart.gateway._requests import read_request
from dart.records import Action, Observation
from dart.tasks import table_tasks
from dart.tasks._table import checked_rows, read_table


def request(content, more=""):
    return f'{{"messages": [{{"role": "user", "content": "{content}"}}]{more}}}'.encode()


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (request(r"cut \ud83d"), "cut \ufffd"),
        (request(r"\ude00 and \ud83d\ude00"), "\ufffd and 😀"),
        (request("Hi", ', "temperature": NaN'), "Hi"),
        (request("Hi", ', "max_tokens": 7.0'), "Hi"),
        (request("Hi", ', "max_tokens": "7"'), "Hi"),
        (b"\xef\xbb\xbf" + request("Hi"), "Hi"),
    ],
)
def test_the_gateway_takes_what_pythons_decoder_takes(body, text):
    [message] = read_request(body, None).prompt
    assert message.parts == (text,)


def test_a_parquet_column_of_nanosecond_times(tmp_path):
    times = pandas.to_datetime(["2026-01-02 03:04:05", None]).astype("datetime64[ns]")
    pandas.DataFrame({"id": [1, 2], "at": times}).to_parquet(tmp_path / "tasks.parquet")
    rows = read_table(tmp_path / "tasks.parquet", print)
    assert rows == [{"id": 1, "at": "2026-01-02T03:04:05"}, {"id": 2, "at": None}]


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        (numpy.int64(3), 3),
        (numpy.float64(0.5), 0.5),
        (numpy.True_, True),
        (numpy.str_("a"), "a"),
        (numpy.arange(4).reshape(2, 2), [[0, 1], [2, 3]]),
        (numpy.datetime64("2026-01-02", "ns"), datetime.datetime(2026, 1, 2)),
        (numpy.array(["2026-01-02"], "datetime64[ns]"), [datetime.datetime(2026, 1, 2)]),
        (pandas.Timedelta(seconds=5), datetime.timedelta(seconds=5)),
        (pandas.Series([1, 2]), [1, 2]),
        (pandas.NA, None),
        (pandas.NaT, None),
        (pandas.Timestamp("2026-01-02 00:00:00.000000001"), datetime.datetime(2026, 1, 2)),
        (pandas.Period("2026-01"), "2026-01"),
        (pandas.Interval(0, 1), "(0, 1]"),
        (pandas.Categorical(["a"]), ["a"]),
        (pandas.array([1, None]), [1, None]),
        (numpy.float16(0.5), 0.5),
        (numpy.longdouble(0.5), 0.5),
        (numpy.float32("inf"), None),
        (numpy.bytes_(b"a"), b"a"),
        (numpy.datetime64("NaT", "ns"), None),
        (numpy.timedelta64(5 * 10**9, "ns"), datetime.timedelta(seconds=5)),
        (numpy.array("2026-01-02", "datetime64[ns]"), datetime.datetime(2026, 1, 2)),
        (numpy.ma.array([1, 2], mask=[0, 1]), [1, None]),
        ({numpy.int64(1): numpy.str_("a")}, {"1": "a"}),
        (pyarrow.scalar(3), 3),
        (pyarrow.array([1, None]), [1, None]),
        (Path("a/b.png"), "a/b.png"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_generators_values_from_numpy_and_pandas(value, plain):
    found, expected = checked_rows("rows", [("1", {"value": value}), ("2", {"value": plain})])
    assert json.dumps(found) == json.dumps(expected)


@pytest.mark.parametrize(
    ("reply", "keys"),
    [
        ("Action\uff1ahotkey(key='ctrl c')", ("ctrl", "c")),
        ("Action: hotkey(key='a')\nNext Action\uff1await", ("a",)),
        ("Action: hotkey(key='page down')", ("pagedown",)),
        ("Action: hotkey(key='Ctrl+Page_Up')", ("ctrl", "pageup")),
        ("Action: hotkey(key='shift arrow left')", ("shift", "left")),
        ("Action: hotkey(key='shift down')", ("shift", "down")),
        ("Action: hotkey(key='Down Arrow')", ("down",)),
        ("Action: hotkey(key='Control-C')", ("ctrl", "c")),
        ("Action: hotkey(key='ctrl, shift, t')", ("ctrl", "shift", "t")),
        ("Action: hotkey(key='ctrl+-')", ("ctrl", "-")),
        ("Action: hotkey(key='ctrl ,')", ("ctrl", ",")),
        ("Action: hotkey(key='ctrl plus')", ("ctrl", "+")),
        ("Action: hotkey(key='PgDn')", ("pagedown",)),
        ("**Action:** hotkey(key='a')", ("a",)),
        ("**Action**: `hotkey(key='a')`", ("a",)),
        ("Action : hotkey(key='a')", ("a",)),
        ("Action\uff1a\n```python\nhotkey(key='a')\n```", ("a",)),
    ],
)
def test_what_ui_tars_really_writes(reply, keys):
    assert read_actions(reply, (1920, 1080), 12_845_056) == [Action("hotkey", keys=keys)]
    assert is_garbled(reply) == ("Action:" not in reply)  # under DART-GUI's rules


def test_a_marker_in_typed_text_is_no_action_after_a_full_width_colon():
    reply = "Action\uff1atype(content='Action: wait()')"
    assert read_actions(reply, (1920, 1080), 12_845_056) == [Action("type", text="Action: wait()")]


@pytest.mark.parametrize(
    ("reply", "keys"),
    [
        ("press page down", ("pagedown",)),
        ("press Ctrl + A", ("ctrl", "a")),
        ("press ctrl-shift-t", ("ctrl", "shift", "t")),
        ("press left arrow", ("left",)),
        ("press the enter key", None),
    ],
)
def test_keys_as_the_plain_agent_gets_them(tmp_path, reply, keys):
    actions = PlainAgent(game_config(tmp_path, None)).parse(reply, Observation(""))
    assert actions == ([Action("hotkey", keys=keys)] if keys else [])


@pytest.mark.parametrize(
    ("result", "answer", "expected"),
    [
        ("0,25", "0.25", 1),
        ("-12,5", "-12.5", 1),
        ("0,250", "0.25", 1),
        ("1.234,56", "1234.56", 1),
        ("1234,567", "1234.567", 1),
        ("0,25", "25", 0),
        ("2020", "2020,2021", 0),
        ("10,11", "10,12", 0),
        ("10,11", "10.12", 0),
        ("1,250", "1250", 1),
        ("1,250", "1.25", 0),
    ],
)
def test_the_calculator_reads_a_decimal_comma(result, answer, expected):
    assert reward({"result": result}, answer) == expected


def test_a_command_can_be_set_as_a_list_with_commas(tmp_path):
    config = own_config(tmp_path, None, "agent.command=python,x.py", script="pass")
    assert config.agent.command == ("python", "x.py")
    with pytest.raises(ConfigError, match="must be a list"):
        own_config(tmp_path, None, "agent.command=python x.py --take a,b", script="pass")


class WithServices(Game):
    is_up = False

    def services(self):
        return [Child("browser", self._hold)]

    async def _hold(self, *, task_status):
        self.is_up = True
        task_status.started()
        await anyio.sleep_forever()

    @asynccontextmanager
    async def open(self, task, seed):
        assert self.is_up
        async with super().open(task, seed) as environment:
            yield environment


def test_doctor_starts_a_providers_own_services(tmp_path):
    [check] = WithServices(game_config(tmp_path, None)).slow_checks()
    assert anyio.run(check.run) == "opened one: Type a."


ROWS = [{"id": str(number), "question": "2+2"} for number in range(4)]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def test_repeats_do_not_count_towards_the_limit_on_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("dart.tasks._limits.MAX_ROWS", 4)
    notes = []
    tasks = table_tasks(own_config(tmp_path, None, rows=ROWS * 100), notes.append)
    assert [task.data for task in tasks] == ROWS
    assert notes == ["Rows that repeat an earlier one in full are played as that one: 396."]


@pytest.mark.slow
def test_6000_rows_that_each_come_100_times_are_6000_tasks(tmp_path):
    config = own_config(tmp_path, None)
    config.tasks.file.write_bytes(lines({"id": number} for number in range(6000)) * 100)
    tasks = table_tasks(config, print)
    assert [task.id for task in tasks] == [str(number) for number in range(6000)]


def rows_of_a_frame():
    return (row for _, row in pandas.DataFrame(ROWS).iterrows())


def test_a_generator_may_give_the_rows_of_a_data_frame(tmp_path):
    config = own_config(tmp_path, None, f"tasks.generator={__name__}:rows_of_a_frame")
    config = replace(config, tasks=replace(config.tasks, file=None))
    assert [task.data for task in table_tasks(config, print)] == ROWS


def test_a_generator_that_repeats_itself_for_ever_is_refused(monkeypatch):
    monkeypatch.setattr("dart.tasks._limits.MAX_ROWS_WITH_REPEATS", 50)
    with pytest.raises(ConfigError, match="over the limit of 50 rows, counting repeats"):
        checked_rows("rows", itertools.repeat(("row", ROWS[0])))


def test_compressed_and_sharded_tables(tmp_path):
    (tmp_path / "all.JSONL.gz").write_bytes(gzip.compress(lines(ROWS)))
    pandas.DataFrame(ROWS).to_csv(tmp_path / "all.csv.gz", index=False)
    (tmp_path / "shards").mkdir()
    for number in (0, 1):
        name = f"train-0000{number}-of-00002.parquet"
        pandas.DataFrame(ROWS[2 * number :][:2]).to_parquet(tmp_path / "shards" / name)
    for other in ("README.md", "._train-00000-of-00002.parquet", "_SUCCESS"):
        (tmp_path / "shards" / other).write_text("no table")
    for name in ("all.JSONL.gz", "all.csv.gz", "shards"):
        assert read_table(tmp_path / name, print) == ROWS


@pytest.mark.parametrize(
    "names",
    [
        ("test-0.jsonl", "train-0.jsonl"),
        ("test.jsonl", "train/0.jsonl"),
        ("part-1.jsonl", "part-2.jsonl.zst"),
    ],
)
def test_a_folder_that_holds_more_than_shards_is_refused(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(lines(ROWS))
    with pytest.raises(ConfigError, match=f"holds {names[0]} and .* not numbered shards"):
        read_table(tmp_path, print)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(lines(ROWS))[:-9], "is not a whole gzip file"),
        (lines(ROWS), "is not a whole gzip file"),
        (gzip.compress(b" " * 2**21), "is over the limit of 1 MiB"),
    ],
    ids=["cut off", "not compressed", "too large"],
)
def test_a_bad_compressed_table_is_named(tmp_path, monkeypatch, data, message):
    monkeypatch.setattr("dart.tasks._limits.MAX_FILE_MIB", 1)
    (tmp_path / "tasks.jsonl.gz").write_bytes(data)
    with pytest.raises(ConfigError, match=rf"tasks\.jsonl\.gz: {message}"):
        read_table(tmp_path / "tasks.jsonl.gz", print)
