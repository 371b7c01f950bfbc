import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dart.agents._clicker import Clicker
from dart.agents._plain import PlainAgent
from dart.config import AgentConfig, Config, PolicyConfig
from dart.records import Action, Element, Image, Observation

POLICY = PolicyConfig(model="m")
AGENT = PlainAgent(Config(policy=POLICY))
PAGE = Observation(
    "Do it.",
    "Some text",
    (Element("ok", 1, 2), Element("ok", 3, 4, "selected"), Element("go to top", 5, 6)),
)


def test_the_prompt_names_every_element():
    assert AGENT.prompt(PAGE, None, [])[-1].parts == (
        "Page: Some text\nElements: ok | ok #2 (selected) | go to top\nTask: Do it.",
    )


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        (' Click "ok"\nand more', Action("click", 1, 2)),
        ("click ok #2", Action("click", 3, 4)),
        ("click 80, 100", Action("click", 80, 100)),
        ("type a<b \\ '你好'", Action("type", text="a<b \\ '你好'")),
        ("press ctrl+a", Action("hotkey", keys=("ctrl", "a"))),
        ("scroll Down", Action("scroll", direction="down")),
        ("drag go to top to ok", Action("drag", 5, 6, 1, 2)),
        ("click OK", None),
        ("I will click ok", None),
        ("", None),
    ],
)
def test_replies(reply, action):
    assert AGENT.parse(reply, PAGE) == ([action] if action else [])


@pytest.mark.slow
@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["", "click ", "drag ", "drag ok to ", "press ", "scroll "]), st.text())
def test_any_reply_gives_at_most_one_action(verb, rest):
    assert len(AGENT.parse(verb + rest, PAGE)) <= 1


@pytest.mark.parametrize(
    ("click_by", "reply", "points"),
    [
        ("label", " Ok.", [(3, 4)]),
        ("label", "ok", [(1, 2)]),
        ("label", '"SEND"', [(5, 6)]),
        ("label", "7,8", []),
        ("point", " 7, 8.", [(7, 8)]),
        ("point", "Send", []),
    ],
)
def test_the_clicker_is_shown_only_the_screen(click_by, reply, points):
    elements = (Element("ok", 1, 2), Element("Ok", 3, 4), Element("Send", 5, 6))
    seen, shot = Observation("Press Send.", "A page", elements), Image("abc", 160, 210)
    agent = Clicker(Config(policy=POLICY, agent=AgentConfig(click_by=click_by)))
    [message] = agent.prompt(seen, shot, [])
    assert message.parts == agent.prompt(Observation(""), shot, [])[0].parts
    assert [(action.x, action.y) for action in agent.parse(reply, seen)] == points
