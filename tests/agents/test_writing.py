"""Each agent reads back the replies that it writes for a solution."""

import pytest
from support.playing import write

from dart._support.images import plain_png
from dart.agents import create_agent
from dart.envs.desktop.tasks._parts import press
from dart.records import Action, Observation

ACTIONS = [
    Action("click", 640, 100),
    Action("type", text="wc -l < 'a b' > \"c\" \\n é </parameter>"),
    *map(press, ["enter", "ctrl+shift+s", "ctrl+-", "shift+space", "f2", "alt+f4"]),
    Action("scroll", direction="down"),
    Action("drag", 200, 200, 600, 300),
    Action("finished"),
]


def points(action):
    return action.x, action.y, action.to_x or 0, action.to_y or 0


@pytest.mark.parametrize("kind", ["plain", "uitars", "qwen-json", "qwen-xml", "pyautogui"])
def test_a_written_reply_does_its_action(tmp_path, kind):
    text = f'env.kind = "desktop"\ntasks.names = ["*"]\nagent.kind = "{kind}"'
    agent = create_agent(write(tmp_path, text))
    observation = Observation("Do.", screenshot=plain_png(1280, 720))
    for action in ACTIONS:
        *_, read = agent.parse(agent.reply_for(action, observation), observation)
        assert (read.kind, read.keys, read.direction) == (
            action.kind,
            action.keys,
            action.direction,
        )
        assert (read.text or None) == action.text
        if action.x:
            assert points(read) == pytest.approx(points(action), abs=1)
    assert agent.reply_for(Action("mousedown", 1, 1), observation) is None
