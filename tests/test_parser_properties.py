"""Seeded properties of dart's own parsers: what is written is read back, and nothing crashes."""

import csv
import io
import json
import re
from contextlib import suppress
from fractions import Fraction

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import dart
from dart._support.tool_calls import STYLES, Call, split_reply
from dart.agents import parse_action_calls
from dart.agents._keys import parse_keys
from dart.agents._plain import PlainAgent
from dart.agents.uitars import read_actions
from dart.calculator import reward
from dart.calculator._arithmetic import evaluate, to_text
from dart.config import PolicyConfig, public_settings, unread_settings
from dart.config._fields import FIELDS
from dart.gateway._faults import BadRequest
from dart.gateway._requests import read_request
from dart.gateway.dialects import MESSAGES, RESPONSES
from dart.policy._tools import spell_out
from dart.records import Action, Element, Message, Observation, ToolCall
from dart.tasks._table import read_table

pytestmark = pytest.mark.slow
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def soup(*pieces):
    """Text made of a format's own pieces, which reaches further into a parser than random text."""
    return st.lists(st.sampled_from(pieces), max_size=14).map("".join)


NAMES = st.sampled_from(["a", "b", "query", "x_1"])
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=4,
)
OBJECTS = st.dictionaries(NAMES, VALUES, max_size=3)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("parsers")
    (path / "config.toml").write_text('policy.model = "m"\ntasks.names = ["a"]')
    return path


@seeded
@given(
    st.lists(st.builds(Call, NAMES, OBJECTS), min_size=1, max_size=3),
    st.sampled_from(["hermes", "pythonic"]),
)
def test_tool_calls_that_dart_writes_are_read_back(calls, style):
    records = tuple(ToolCall("id", call.name, json.dumps(call.arguments)) for call in calls)
    [message] = spell_out([Message("assistant", (), records)], [], style)
    assert split_reply(message.parts[0], style) == ("", calls)


@seeded
@given(st.builds(Call, NAMES, OBJECTS))
def test_an_xml_call_that_dart_writes_is_read_back_by_its_schema(call):
    types = {
        name: {"type": "string" if isinstance(value, str) else "object"}
        for name, value in call.arguments.items()
    }
    tool = {"function": {"name": call.name, "parameters": {"properties": types}}}
    record = ToolCall("id", call.name, json.dumps(call.arguments))
    [message] = spell_out([Message("assistant", (), (record,))], [], "qwen3_xml")
    assert split_reply(message.parts[0], "qwen3_xml", [tool]) == ("", [call])


@seeded
@given(
    soup(*'[]{}(),:="', "<tool_call>", "</tool_call>", '"name":"f"', '"arguments":', "f(a=", "1j")
    | soup("[f(a=", ")]", "1e999", "{1}", "b''", "'\\ud83d'", "...", "-", "9" * 5000, "\0", "(1,)"),
    st.sampled_from(STYLES),
)
def test_any_reply_gives_calls_that_can_be_stored_or_stays_text(reply, style):
    rest, calls = split_reply(reply, style)
    assert calls or rest == reply
    json.dumps([vars(call) for call in calls], allow_nan=False, ensure_ascii=False).encode()


MARKERS = st.sampled_from(["Action: ", "Action\uff1a", "**Action:** ", "Action:\n"])


@seeded
@given(MARKERS, soup(*"'\"\\\n(),= a好", "Action: ", "Action\uff1a", "wait()", "x='"))
def test_escaped_text_is_typed_as_it_is(marker, text):
    escaped = text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n")
    calls = parse_action_calls(f"Thought: Go.\n{marker}type(content='{escaped}')")
    assert calls == [Call("type", {"content": text})]


@seeded
@given(
    MARKERS,
    st.sampled_from(["click(start_box='", "drag(end_box='", "hotkey(key='", "type(content='"]),
    soup(*"'(),\n-+ ", "')", "12", "9" * 30, ".5", "', start_box='", "\\ud83d", "\\", "Action:"),
)
def test_any_ui_tars_reply_gives_actions_that_can_be_stored(marker, opening, rest):
    for action in read_actions(marker + opening + rest, (1920, 1080), 1_003_520):
        json.dumps([action.x, action.y, action.text], allow_nan=False, ensure_ascii=False).encode()


SPELLINGS = {
    "pagedown": ["page down", "Page_Down", "PageDown", "pgdn"],
    "left": ["left", "ArrowLeft", "arrow left", "Left Arrow"],
    "c": ["c", "C"],
    "f5": ["F5"],
    "/": ["/"],
}


@seeded
@given(
    st.lists(st.sampled_from(["ctrl", "alt", "shift"]), max_size=3, unique=True),
    st.sampled_from([(key, one) for key, spellings in SPELLINGS.items() for one in spellings]),
    st.sampled_from([" ", "+", " + ", "-", ",", ", "]),
)
def test_keys_are_read_however_they_are_joined(modifiers, last, joint):
    key, spelling = last
    keys = parse_keys(joint.join([*map(str.title, modifiers), spelling]))
    assert keys == (*modifiers, key)
    assert parse_keys(" ".join(keys)) == keys


@seeded
@given(
    st.lists(soup("ok", " #2", " to ", "1,2", "'", "好").map(str.strip).filter(bool), max_size=5)
)
def test_every_element_that_the_plain_agent_lists_can_be_clicked(labels):
    agent = PlainAgent(dart.Config(policy=PolicyConfig(model="m")))
    page = Observation("", elements=tuple(Element(one, n, 0) for n, one in enumerate(labels)))
    listed = re.match("Elements: (.*)", agent.prompt(page, None, [])[-1].parts[0])[1]
    clicks = [agent.parse(f"click {name}", page) for name in listed.split(" | ") if name]
    assert clicks == [[Action("click", number, 0)] for number in range(len(labels))]


def combine(left, sign, right):
    operations = {"+": Fraction.__add__, "-": Fraction.__sub__, "\u00d7": Fraction.__mul__}
    return f"({left[0]} {sign} {right[0]})", operations[sign](left[1], right[1])


@seeded
@given(
    st.recursive(
        st.decimals(-1000, 1000, places=2).map(lambda number: (str(number), Fraction(number))),
        lambda inner: st.builds(combine, inner, st.sampled_from("+-\u00d7"), inner),
        max_leaves=6,
    )
)
def test_the_calculator_is_exact(sum_and_value):
    text, value = sum_and_value
    assert evaluate(text) == value


ARITHMETIC = soup(*"0129.,-*/^%() e", "1e308", "sqrt(", "factorial(", "pow(", "min(", "999", "\0")


@seeded
@given(ARITHMETIC, ARITHMETIC.filter(str.strip))
def test_any_arithmetic_gives_a_number_or_a_reason(answer, result):
    try:
        float(to_text(evaluate(answer)))
    except ValueError as error:
        assert str(error) in ("too large", "division by zero", "not arithmetic")
    assert reward({"result": result}, answer) in (0, 1)
    assert reward({"result": result}, result) == 1


KEYS = [f"{section}.{name}" for section, names in FIELDS.items() for name in names]
SETTING = soup(*"[]{}\"',=.~/-#\n\0 01a", "${", "${HOME}", "true", "nan", "1979-05-27", "\udc80")


@seeded
@given(st.sampled_from(KEYS), st.sampled_from(["", "", ".a"]), SETTING)
@example("run.seed", "", "\udc80")
def test_any_override_is_taken_or_explained(folder, key, child, text):
    with suppress(dart.ConfigError):
        config = dart.load_config(folder / "config.toml", [f"{key}{child}={text}"])
        unread_settings(config)
        json.dumps(public_settings(config))


WORDS = st.sampled_from(["a", "x.py", "--flag", "a=b", "1.50", "007", "0x10", "true", "1e3", "a#b"])


@seeded
@given(st.lists(WORDS | st.sampled_from(["1_0", "1 #2", "a[0]"]), min_size=1, max_size=3))
@example(["1.50"])
@example(["x.py", "a[0]"])
def test_an_override_keeps_the_text_that_was_written(folder, words):
    overrides = [f"policy.vllm_args={','.join(words)}", f"agent.language={words[0]}"]
    config = dart.load_config(folder / "config.toml", overrides)
    assert config.policy.vllm_args == tuple(words)
    assert config.agent.language == words[0]


@seeded
@given(
    st.lists(
        st.tuples(*[soup(*',;\t|"\n a1\u2028').map("x{}".format)] * 2), min_size=1, max_size=4
    ),
    st.sampled_from(",;\t"),
)
def test_a_csv_table_is_read_back(folder, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("q", "result"), *rows])
    (folder / "t.csv").write_bytes(text.getvalue().encode())
    assert read_table(folder / "t.csv", print) == [{"q": q, "result": r} for q, r in rows]


@seeded
@given(st.lists(OBJECTS.filter(bool), min_size=1, max_size=3), st.sampled_from([None, 2]))
def test_a_json_table_is_read_back_in_each_layout(folder, rows, indent):
    layouts = {
        "list.json": json.dumps(rows, indent=indent),
        "wrapped.json": json.dumps({"data": rows}, indent=indent),
        "t.jsonl": "\n".join(json.dumps(row, indent=indent, ensure_ascii=False) for row in rows),
    }
    for name, text in layouts.items():
        (folder / name).write_text(text, "utf-8")
        assert read_table(folder / name, print) == rows


@seeded
@given(
    st.sampled_from(["t.csv", "t.json", "t.jsonl"]),
    soup(*'[]{},:;"\n\0 a1', '{"a":', '"\\ud83d"', "NaN", "sep=", "9" * 5000, "\ufeff", "q,r\n"),
)
def test_any_table_is_read_or_refused_by_name(folder, name, text):
    (folder / name).write_text(text, "utf-8")
    try:
        assert all(isinstance(row, dict) for row in read_table(folder / name, print))
    except dart.ConfigError as error:
        assert name in str(error)


PARTS = ["role", "content", "tool_calls", "tool_call_id", "tools", "tool_choice", "stop", "stream"]


@seeded
@given(st.dictionaries(st.sampled_from([*PARTS, "response_format", "n"]), VALUES, max_size=2))
def test_any_request_is_served_or_refused_as_bad(changes):
    message = {"role": "user", "content": "Hi"} | changes
    body = json.dumps({"messages": [message]} | changes).encode()
    with suppress(BadRequest):
        assert read_request(body, None).prompt


ITEM_TYPES = "message reasoning function_call function_call_output text tool_use tool_result image"
ITEM_FIELDS = "content summary arguments output source input text tools tool_choice thinking"


@seeded
@given(
    st.sampled_from(ITEM_TYPES.split()),
    st.dictionaries(st.sampled_from(ITEM_FIELDS.split()), VALUES, max_size=2),
    st.booleans(),
)
def test_any_request_in_another_dialect_is_served_or_refused_as_bad(kind, changes, is_on_top):
    item = {"type": kind} | ({} if is_on_top else changes)
    turn = {"role": "user", "content": [item]}
    for dialect, fields in ((RESPONSES, {"input": [item]}), (MESSAGES, {"messages": [turn]})):
        body = json.dumps(fields | (changes if is_on_top else {})).encode()
        with suppress(BadRequest):
            assert read_request(body, None, dialect).prompt
