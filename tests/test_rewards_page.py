"""The examples of docs/rewards.md, each with the settings that the page gives it."""

import re
import sys
import tomllib

import anyio
import pytest
from support.judging import FakeJudge
from support.runs import ROOT, stored_episodes, write_config

import dart
from dart.testing import completion

PAGE = (ROOT / "docs" / "rewards.md").read_text()
EXAMPLES = {
    name: (code, settings)
    for name, code, settings in re.findall(
        r"in `(\w+)\.py`.*?```python\n(.*?)```\s*```toml\n(.*?)```", PAGE, re.S
    )
}


@pytest.fixture
def play(tmp_path, vllm, learner, monkeypatch):
    """Train on one group, whose members win at once, win late, lose at once and only babble."""
    monkeypatch.setattr(sys, "path", [*sys.path])
    replies = iter(["type a", "hm", "type a", "type b", "hm", "hm"])
    vllm.reply = lambda _: completion(next(replies))

    def run(toml, *more):
        sections = tomllib.loads(toml).items()
        flat = [(f"{name}.{key}", value) for name, one in sections for key, value in one.items()]
        settings = [f"{key}={value}" for key, value in flat if not isinstance(value, dict)]
        tables = [(key, value) for key, value in flat if isinstance(value, dict)]
        settings += [f"{key}.{name}={value}" for key, one in tables for name, value in one.items()]
        short = [
            "tasks.names=one",
            "env.max_concurrent=1",
            "train.max_updates=1",
            "eval.episodes=0",
        ]
        config = dart.load_config(write_config(tmp_path, vllm), [*settings, *short, *more])
        dart.run(config)
        return sorted(anyio.run(stored_episodes, config), key=lambda one: one.member)

    for name, (code, _) in EXAMPLES.items():
        (tmp_path / f"{name}.py").write_text(code)
    yield run
    for name in EXAMPLES:
        sys.modules.pop(name, None)


def test_the_function_of_the_episode(play):
    episodes = play(EXAMPLES["shaping"][1])
    assert [one.reward for one in episodes] == pytest.approx([0.99, 0.88, -0.01, -0.22])
    assert episodes[1].scores == {"env": 1, "steps": 2, "invalid": 1}


def test_the_step_rewards(play, learner):
    episodes = play(EXAMPLES["stepwise"][1])
    assert [one.reward for one in episodes] == pytest.approx([1, 0.9, 0, -0.2])
    assert [one.step_rewards for one in learner.groups[0]] == [[0], [-0.1, 0], [0], [-0.1, -0.1]]


def test_the_function_of_the_group(play):
    assert [one.reward for one in play(EXAMPLES["brevity"][1])] == [1.5, 1, 0, 0]


def test_the_judge(play):
    with FakeJudge() as judge:
        episodes = play(re.search(r"\[judge\]\nurl.*?(?=```)", PAGE, re.S)[0], *judge.settings[:1])
    assert [one.reward for one in episodes] == [0.3, 0.3, 0.8, 0.3]
