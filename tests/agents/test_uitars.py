import ast
import base64
import hashlib
import io
import json
import statistics
from collections import Counter

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from support.osworld import DATA, needs_data
from support.runs import ROOT, game_config

import dart
from dart._support.images import plain_png, resized
from dart.agents.uitars import UiTars
from dart.config import AgentConfig, Config, PolicyConfig
from dart.envs.osworld._scripts import _SEND, command_for
from dart.records import Action, Image, Observation, Step
from dart.testing import completion

CONFIG = Config(policy=PolicyConfig(model="m"))
AGENT = UiTars(CONFIG)
DESKTOP = Observation("Do {it}.", screenshot=plain_png(1920, 1080))
UNSCALED = Observation("", screenshot=plain_png(560, 560))
quick = settings(derandomize=True, database=None, deadline=None, max_examples=300)


def shot(number):
    return Image(str(number), 1920, 1080)


def history(replies):
    facts = {"token_ids": [], "logprobs": [], "prompt_token_ids": [], "finish_reason": "stop"}
    facts |= {"policy_version": 0, "started_at": 0, "ended_at": 0, "prompt": []}
    return [Step(reply=reply, screenshot=shot(n), **facts) for n, reply in enumerate(replies)]


def test_the_prompt_is_the_trained_one():
    digest = hashlib.sha256((ROOT / "dart/agents/uitars/prompt.txt").read_bytes()).hexdigest()
    assert digest == "8e3700a1ac91ced6c348e59914edf45acf5f5abb05e4460aa221a05a0aa4a409"
    text, image = AGENT.prompt(DESKTOP, shot(0), [])[1].parts
    assert (text.endswith("Do {it}.\n"), "call_user" in text, image) == (True, False, shot(0))
    offering = UiTars(replace(CONFIG, agent=AgentConfig(offer_call_user=True)))
    assert "format.\ncall_user() #" in offering.prompt(DESKTOP, shot(0), [])[1].parts[0]


def test_the_window_drops_old_images_and_older_replies():
    agent = UiTars(replace(CONFIG, agent=AgentConfig(max_images=2, max_texts=3)))
    replies = ["r0", "r1", "r2", "click(start_box='(1,2)')"]
    _, opening, *rest = agent.prompt(DESKTOP, shot(4), history(replies))
    assert len(opening.parts) == 1
    marked = "click(start_box='<|box_start|>(1,2)<|box_end|>')"
    assert [message.parts[0] for message in rest] == ["r1", "r2", shot(3), marked, shot(4)]


@pytest.mark.parametrize(
    ("size", "max_pixels", "seen"),
    [
        ((1920, 1080), 12_845_056, (1932, 1092)),
        ((1920, 1080), 1_003_520, (1316, 728)),
        ((160, 210), 12_845_056, (252, 336)),
    ],
)
def test_resizing(size, max_pixels, seen):
    assert resized(*size, max_pixels) == seen


def test_points_are_scaled_by_max_pixels():
    reply = "Action: click(start_box='(1908,89)')"
    assert AGENT.parse(reply, DESKTOP) == [Action("click", 1896.149, 88.022)]
    small = UiTars(Config(policy=PolicyConfig(model="m", max_pixels=1_003_520)))
    assert small.parse("Action: click(start_box='(658,364)')", DESKTOP) == [
        Action("click", 960, 540)
    ]


@pytest.mark.parametrize(
    ("calls", "actions"),
    [
        ("left_single(start_box='(1，2)') and then prose", [Action("click", 1, 2)]),  # noqa: RUF001
        ('select(end_box="[3, 4]", start_box="(0,0,2,4)", odd="x")', [Action("drag", 1, 2, 3, 4)]),
        ("wait()\n# a comment\nwait()\n\ninvented(x='1')", [Action("wait")] * 2),
        ("wait()\nThought: no.\nAction: call_user()", [Action("call_user")]),
        (
            "wait()\n\nfinished(content='it's done')",
            [Action("wait"), Action("finished", text="it's done")],
        ),
        ("hotkey(hotkey='Ctrl+arrowleft')", [Action("hotkey", keys=("ctrl", "left"))]),
        ("hotkey(key='ctrl +')", [Action("hotkey", keys=("ctrl", "+"))]),
        ("click(start_box=__import__('os'))", []),
        ("click(start_box='(1,2,3)')", []),
        ("drag(start_box='(1,2)')", []),
        ("type(content='cut off\nfinished()\nAction: wait()", []),
        ("hotkey(key='ctrl + s')", [Action("hotkey", keys=("ctrl", "s"))]),
        ("type(content='it's') # don't (use 'x')", [Action("type", text="it's")]),
        ("type(content='it's :(')\nwait(x='1')", [Action("type", text="it's :("), Action("wait")]),
    ],
)
def test_calls(calls, actions):
    assert AGENT.parse(f"Thought: ''' C:\\Users\nAction: {calls}", UNSCALED) == actions


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ('"hi"', "hi"),
        ("'''hi'''", "hi"),
        (r"'a\r\nb'", "a\nb"),
        ("'a = f('x')\nb = g('y')\n'", "a = f('x')\nb = g('y')\n"),
        (r"'\n'", "\n"),
        ("'  a\nAction: wait()\nb'", "  a\nAction: wait()\nb"),
        ("'it's'", "it's"),
        (r"'it\'s \\n C:\Users\bin'", r"it's \n C:\Users\bin"),
        ("'print('a'); f(x='1', y='2')'", "print('a'); f(x='1', y='2')"),
        ("'point=1 <point>2</point>'", "point=1 <point>2</point>"),
        (r"'\u4f60\ud83c\udfaf'", "你🎯"),
    ],
)
def test_typed_text(written, typed):
    assert AGENT.parse(f"Action: type(content={written})", UNSCALED) == [Action("type", text=typed)]


@needs_data
def test_the_recorded_replies():
    replies = map(json.loads, (DATA / "uitars-responses.jsonl").read_text("utf-8").splitlines())
    firsts = Counter(next((a.kind for a in AGENT.parse(r, DESKTOP)), None) for r in replies)
    assert firsts == {
        "click": 104, "finished": 31, "wait": 12, "hotkey": 11, "type": 7, "drag": 4,
        "left_double": 3, "scroll": 1, "right_single": 1, None: 26,
    }  # fmt: skip


def calls_in(script):
    """Fails unless the script is only known calls with constant arguments."""
    statements = ast.parse(script.replace(_SEND, "pass")).body[3:]
    calls = [statement.value for statement in statements if not isinstance(statement, ast.Pass)]
    for call in calls:
        assert ast.unparse(call.func) == "send" or call.func.value.id == "pyautogui"
        assert all(ast.literal_eval(word.value) is not None for word in call.keywords)
    return [[ast.literal_eval(argument) for argument in call.args] for call in calls]


PIECES = ["Action: ", "\nAction: type(content='", "\nhotkey(key='", "\nclick(start_box='(1,2", "')"]
PIECES += ["'", '"', "'''", "\\", "\n", ")", ", x='", "9" * 400, "\\ud800", "; import os; "]


@pytest.mark.slow
@quick
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=14).map("".join))
def test_no_reply_raises_or_escapes_into_a_script(reply):
    AGENT.is_garbled(reply)
    for action in AGENT.parse(reply, DESKTOP):
        if command := command_for(action, (1920, 1080)):
            assert command[2].isascii()
            assert calls_in(command[2])


@quick
@given(
    st.text(
        st.characters(exclude_categories=["C", "Z"]) | st.sampled_from(" \n\t'\"\\<)"), min_size=1
    )
)
def test_any_text_survives_from_reply_to_script(text):
    [action] = AGENT.parse(f"Thought: {text}\nAction: type(content={text!r})", DESKTOP)
    assert "".join(run for [run] in calls_in(command_for(action, (9, 9))[2])) == text


@pytest.mark.slow
def test_it_drives_miniwob_from_screenshots(tmp_path, vllm):
    def click_the_button(request):
        url = request["messages"][-1]["content"][-1]["image_url"]["url"]
        page = PIL.Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        seen = page.convert("RGB").resize((252, 336))  # as the model's processor would
        face = [
            (x, y) for x in range(252) for y in range(336) if seen.getpixel((x, y)) == (239,) * 3
        ]
        x, y = (round(statistics.median(along)) for along in zip(*face, strict=True))
        return completion(f"Action: click(start_box='({x},{y})')")

    vllm.reply = click_the_button
    settings = [
        "env.kind=miniwob",
        "tasks.names=click-test",
        "agent.kind=uitars",
        "rollout.passes=3",
    ]
    assert dart.run(game_config(tmp_path, vllm, *settings)).success_rate == 1
