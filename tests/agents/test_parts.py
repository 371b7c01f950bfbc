"""The parts of dart's agents that a plug-in can use."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dart.agents
from dart._support.images import plain_png
from dart.agents import Call, HistoryWindow, Resizing, parse_action_calls, parse_tool_calls
from dart.agents._unsampled import unsampled_step
from dart.config import AgentConfig, Config, PolicyConfig
from dart.records import Message, Observation

POLICY = PolicyConfig(model="m", max_pixels=1_003_520)


def window(size, stride):
    agent = AgentConfig(max_images=size, drop_images=stride)
    return HistoryWindow(Config(policy=POLICY, agent=agent))


def history(length):
    system = Message("system", ("Be brief.",))
    prompts = [[system, Message("user", (f"screen {number}",))] for number in range(length)]
    return [unsampled_step(prompt, f" reply {number}\n") for number, prompt in enumerate(prompts)]


def test_the_public_names():
    names = ["Agent", "Call", "HistoryWindow", "Resizing", "parse_action_calls", "parse_tool_calls"]
    assert dart.agents.__all__ == names


@pytest.mark.parametrize(
    ("size", "stride", "starts"),
    [(1, 1, [0, 1, 2, 3, 4, 5]), (3, 1, [0, 0, 0, 1, 2, 3]), (3, 2, [0, 0, 0, 2, 2, 4])],
)
def test_the_window_drops_a_stride_at_a_time(size, stride, starts):
    assert [window(size, stride).start(history(length)) for length in range(6)] == starts


def test_the_window_gives_its_steps_as_turns():
    assert window(2, 1).messages(history(3)) == [
        Message("user", ("screen 2",)),
        Message("assistant", ("reply 2",)),
    ]


def test_a_point_of_the_resized_screenshot_lands_on_the_screen():
    resizing = Resizing(Config(policy=POLICY))
    observation = Observation("", screenshot=plain_png(1920, 1080))
    assert resizing.seen_size(1920, 1080) == (1316, 728)
    assert resizing.to_screen(658, 182, observation) == (960, 270)
    with pytest.raises(ValueError, match="needs screenshots"):
        resizing.to_screen(1, 1, Observation(""))


CLICK = '<tool_call>{"name": "click", "arguments": {"x": 1}}</tool_call>'


@pytest.mark.parametrize(
    ("reply", "style", "calls"),
    [
        (f"First {CLICK} and {CLICK}", "hermes", [Call("click", {"x": 1})] * 2),
        (f"{CLICK}<tool_call>[1]</tool_call>", "hermes", []),
        (CLICK.replace("1", "NaN"), "hermes", []),
        ("No call.", "hermes", []),
        ("[go(x=[1]), stop()]", "pythonic", [Call("go", {"x": [1]}), Call("stop", {})]),
        ("[go(x=open('file'))]", "pythonic", []),
    ],
)
def test_tool_calls(reply, style, calls):
    assert parse_tool_calls(reply, style) == calls


def test_an_unknown_style_is_refused():
    with pytest.raises(ValueError, match="Use hermes or pythonic"):
        parse_tool_calls(CLICK, "xml")


def test_action_calls():
    reply = "Thought: I greet.\nAction: type(content='hi')\nwait()"
    assert parse_action_calls(reply) == [Call("type", {"content": "hi"}), Call("wait", {})]
    assert parse_action_calls("type(content='hi')") == []


PIECES = ["<tool_call>", "</tool_call>", "Action:", "f(", "x=", "\\ud800", *"[]{}()'\",:1\n\0"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_no_reply_makes_a_parser_raise(reply):
    calls = [
        *parse_tool_calls(reply),
        *parse_tool_calls(reply, "pythonic"),
        *parse_action_calls(reply),
    ]
    assert all(isinstance(call.arguments, dict) for call in calls)
