"""What the three computer-use agents read in a reply."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.formats import KINDS, agent_for, json_call, python_call, typing, write, xml_call

from dart._support.images import plain_png
from dart.records import Action, Element, Observation

SCREEN = Observation("Do it.", screenshot=plain_png(2000, 1000), cursor=(7, 8))
CLICK = [Action("click", 200, 200)]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@pytest.fixture(scope="module")
def parse(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    agents = {kind: agent_for(folder, kind) for kind in KINDS}
    return lambda kind, reply: agents[kind].parse(reply, SCREEN)


def click(kind):
    return write(kind, "pyautogui.click(100, 200)", action="left_click", coordinate=[100, 200])


@pytest.mark.parametrize("kind", ["qwen-json", "qwen-xml"])
@pytest.mark.parametrize(
    ("arguments", "actions"),
    [
        ({"action": "click", "coordinate": [50, 100, 150, 300]}, CLICK),
        ({"action": "left_click", "coordinate": "(100, 200)", "text": "the OK button"}, CLICK),
        ({"action": "left_click", "coordinate": [-5, 99999]}, [Action("click", 0, 999)]),
        ({"action": "right_click"}, [Action("right_single", 7, 8)]),
        (
            {"action": "drag", "start_coordinate": [1, 2], "end_coordinate": [3, 4]},
            [Action("drag", 2, 2, 6, 4)],
        ),
        (
            {"action": "drag", "coordinate": [1, 2], "coordinate2": [3, 4]},
            [Action("drag", 2, 2, 6, 4)],
        ),
        (
            {"action": "hscroll", "pixels": -(10**6), "text": "Ctrl"},
            [Action("scroll", 7, 8, keys=("ctrl",), direction="left", notches=100)],
        ),
        ({"action": "type", "text": 1.5}, [Action("type", text="1.5")]),
        ({"action": "wait", "time": 1e6}, [Action("wait", seconds=60)]),
        ({"action": "wait"}, [Action("wait")]),
        ({"action": "screenshot"}, [Action("wait", seconds=0)]),
        ({"action": "terminate", "status": "success"}, [Action("finished")]),
        ({"action": "terminate", "status": "fail"}, [Action("call_user")]),
        ({"action": "terminate", "status": "Infeasible"}, [Action("call_user")]),
        ({"action": "call_user", "text": "Help"}, [Action("call_user", text="Help")]),
        (
            {"action": "answer", "text": "42"},
            [Action("answer", text="42"), Action("finished", text="42")],
        ),
        ({"action": "left_click", "coordinate": [1]}, []),
        ({"action": "left_click", "coordinate": [float("nan"), 1]}, []),
        ({"action": "mouse_move"}, []),
        ({"action": "scroll"}, []),
        ({"action": "key", "keys": []}, []),
        ({"action": "type"}, []),
        ({"action": "swipe"}, []),
        ({}, []),
    ],
)
def test_calls_of_computer_use(parse, kind, arguments, actions):
    assert parse(kind, write(kind, "", **arguments)) == actions


@pytest.mark.parametrize("kind", ["qwen-json", "qwen-xml"])
@pytest.mark.parametrize("last", ["c", ",", "+", "]", "[", "'", '"', "-"])
def test_keys_however_they_are_quoted(parse, kind, last):
    keys = ["ctrl", last]
    slips = [keys, repr(keys), [repr(keys)], json.dumps(json.dumps(keys)), f"ctrl+{last}"]
    if last == "c":
        slips += [["['ctrl'", "'c']"], ["ctrl', 'c"], ['keys=["ctrl"', '"c"]'], "[Control, C]"]
    for slip in slips:
        reply = write(kind, "", action="key", keys=slip)
        assert parse(kind, reply) == [Action("hotkey", keys=("ctrl", last))], slip


JSON = '{"name": "computer_use", "arguments": {"action": "left_click", "coordinate": [100, 200]}}'
XML = click("qwen-xml")


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        ("qwen-json", f"Action: Click.<tool_call>{JSON}</tool_call>"),
        ("qwen-json", f"<tool_call>\n{JSON}"),
        ("qwen-json", f"Action: Click.\n{JSON}"),
        ("qwen-json", f"<thinking>{json_call({'action': 'wait'})}</thinking>{click('qwen-json')}"),
        ("qwen-json", json_call(json.dumps(json.loads(JSON)["arguments"]))),
        ("qwen-xml", xml_call({"coordinate": [100, 200]}, "left_click")),
        ("qwen-xml", XML.replace("<parameter=a", "<parameter=computer_use>\n<parameter=a")),
        ("qwen-xml", XML.replace("<function=", "<parameter=")),
        ("qwen-xml", XML.replace("</parameter>", "")),
        ("qwen-xml", XML.replace("\n", "")),
        ("pyautogui", python_call("import pyautogui  # first\npyautogui.click(y=200, x=100)")),
        ("pyautogui", python_call("```python\npyautogui.click((100, 200), duration=1)\n```")),
        ("pyautogui", python_call("  import time\n  pyautogui.leftClick(100.0, 200)")),
        ("pyautogui", "## Code:\n```python\npyautogui.click(100, 200)\n```"),
    ],
)
def test_slips_are_read(parse, kind, reply):
    assert parse(kind, reply) == CLICK


@pytest.mark.parametrize(
    ("code", "actions"),
    [
        ("pyautogui.click(1, 2, clicks=2)", [Action("left_double", 2, 2)]),
        ("pyautogui.click(button='right')", [Action("right_single", 7, 8)]),
        (
            "pyautogui.press(['a', 'Enter'], presses=2)",
            [Action("press", keys=(key,)) for key in ("a", "enter")] * 2,
        ),
        (
            "pyautogui.typewrite(['A', ' '])",
            [Action("press", keys=(key,)) for key in ("A", "space")],
        ),
        ("pyautogui.hotkey(['ctrl', 'C'])", [Action("hotkey", keys=("ctrl", "c"))]),
        ("pyautogui.write('C:\\dir', interval=0.1)", [Action("type", text="C:\\dir")]),
        ("pyautogui.vscroll(2)", [Action("scroll", 7, 8, direction="up", notches=2)]),
        (
            "pyautogui.dragTo(1, 2, button='middle')",
            [Action("mousedown", 7, 8, button="middle"), Action("mouseup", 2, 2, button="middle")],
        ),
        ("time.sleep(2); computer.wait()", [Action("wait", seconds=2), Action("wait")]),
        ("computer.ask_user('Which?')", [Action("call_user", text="Which?")]),
        (
            "computer.terminate(status='success', answer='7')",
            [Action("answer", text="7"), Action("finished", text="7")],
        ),
        ("pyautogui.click(1 + 1, 2)", []),
        ("pyautogui.click(1)", []),
        ("pyautogui.click(1, 2, speed=3)", []),
        ("pyautogui.press('a', presses=1000)", []),
        ("for _ in 'ab': pyautogui.click(1, 2)", []),
        ("pyautogui.click(1, 2)\nprint('hi')", []),
    ],
)
def test_pyautogui_calls(parse, code, actions):
    assert parse("pyautogui", python_call(code)) == actions


def test_nothing_is_evaluated(parse, tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, 'w').name"
    for code in (touch, f"pyautogui.write({touch})", f'pyautogui.write(f"{{{touch}}}")'):
        assert parse("pyautogui", python_call(code)) == []
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_reply_is_carried_out_whole_or_not_at_all(parse, kind):
    assert parse(kind, click(kind) * 2) == CLICK * 2
    assert parse(kind, click(kind) + click(kind)[:-30]) == []
    assert parse(kind, click(kind) * 65) == []


@pytest.mark.parametrize("kind", [*KINDS, "plain", "clicker", "uitars"])
def test_only_what_follows_the_reasoning_is_acted_on(tmp_path, kind):
    agent = agent_for(tmp_path, kind)
    page = msgspec.structs.replace(SCREEN, elements=(Element("ok", 1, 2), Element("no", 3, 4)))
    wanted, considered = {
        "plain": ("click ok", "type no"),
        "clicker": ("ok", "no"),
        "uitars": ("Action: wait()", "Action: finished()"),
    }.get(kind) or (click(kind), typing(kind, "no"))
    expected = agent.parse(wanted, page)
    assert expected
    for opening in ("<think>\n", ""):
        assert agent.parse(f"{opening}{considered}\n</think>\n\n{wanted}", page) == expected
        assert agent.parse(f"{opening}{considered}\n</think>\n\nWell.", page) == []
    assert agent.parse(f"<think>\n{considered}", page) == []


@pytest.mark.parametrize(
    ("kind", "reply"),
    [("plain", "type a</think>b"), ("uitars", "Action: type(content='a</think>b')")],
)
def test_a_typed_closing_tag_ends_no_reasoning(tmp_path, kind, reply):
    assert agent_for(tmp_path, kind).parse(reply, SCREEN) == [Action("type", text="a</think>b")]


@pytest.mark.parametrize(
    ("options", "point", "pixel"),
    [
        ([], [960, 544], (1843, 588)),
        (["grid=999"], [999, 500], (1919, 541)),
        (["grid=1"], [0.5, 0.25], (960, 270)),
        (["grid=pixels"], [960, 544], (960, 540)),  # the model sees 1920 by 1088
        (["grid=pixels", "image_multiple=28"], [966, 546], (960, 540)),
        (["grid=pixels", "image_multiple=1"], [960, 544], (960, 544)),
    ],
)
def test_the_grid_is_an_option(tmp_path, options, point, pixel):
    agent = agent_for(tmp_path, "qwen-json", *(f"agent.options.{option}" for option in options))
    reply = json_call({"action": "left_click", "coordinate": point})
    screen = Observation("", screenshot=plain_png(1920, 1080))
    assert agent.parse(reply, screen) == [Action("click", *pixel)]


@pytest.mark.parametrize(
    ("kind", "default"), [("qwen-json", 0.5), ("qwen-xml", 50), ("pyautogui", 50)]
)
def test_each_agent_has_its_scroll_unit(tmp_path, kind, default):
    arguments = {"action": "scroll", "pixels": 50}
    replies = [json_call(arguments), xml_call(arguments), python_call("pyautogui.scroll(50)")]
    for unit, notches in [("", default), ("pixels", 0.5), ("notches", 50)]:
        agent = agent_for(tmp_path, kind, *[f"agent.options.scroll_unit={unit}"] * bool(unit))
        [action] = agent.parse(replies[KINDS.index(kind)], SCREEN)
        assert (action.direction, action.notches) == ("up", notches)


def soup(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=12).map("".join)


TAGS = ["<tool_call>", "</tool_call>", "<think>", "</think>", "<bash>", "</bash>", "<function=f>"]
SIGNS = [*"\n\t \\'\"[]{}(),<>é🙂", "null", "1.50", "\\n", "```"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(
    text=st.text() | soup(*TAGS, *SIGNS, "</parameter>x"),
    thought=st.sampled_from(["", "Hm.</think>"]),
)
def test_any_text_is_typed_as_it_is(parse, kind, text, thought):
    reply = f"{thought}{typing(kind, text)}\n{click(kind)}"
    assert parse(kind, reply) == [Action("type", text=text), *CLICK]


VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 10**400, 1e308, float("inf"), "\ud83d", "\0", "ctrl", ""])
    | soup(*SIGNS),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("x"), inner),
    max_leaves=4,
)
ACTIONS = "left_click left_click_drag type key scroll wait terminate answer call_user mouse_move"
FUNCTIONS = "click dragTo write press hotkey keyDown scroll mouseDown sleep"
NAMES = st.sampled_from(["coordinate", "text", "keys", "pixels", "time", "status", "answer"])


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@seeded
@given(
    action=st.sampled_from(ACTIONS.split()),
    function=st.sampled_from(FUNCTIONS.split()),
    arguments=st.dictionaries(NAMES, VALUES, max_size=3),
    damage=st.just("") | soup(*TAGS, *SIGNS, "[" * 2000, "</parameter>", "<parameter=text>"),
    place=st.integers(0, 120),
)
def test_any_reply_gives_actions_on_the_screen_that_can_be_stored(
    parse, kind, action, function, arguments, damage, place
):
    reply = {
        "qwen-json": json_call({"action": action, **arguments}),
        "qwen-xml": xml_call({"action": action, **arguments}),
        "pyautogui": python_call(f"pyautogui.{function}({ascii([*arguments.values()])[1:-1]})"),
    }[kind]
    actions = parse(kind, reply[:place] + damage + reply[place:])
    assert msgspec.json.decode(msgspec.json.encode(actions), type=list[Action]) == actions
    assert all(0 <= (one.x or 0) < 2000 and 0 <= (one.y or 0) < 1000 for one in actions)
