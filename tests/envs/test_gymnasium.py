"""Gymnasium's environments, beside the same ones played directly."""

import gymnasium
import pytest
from support.playing import episode_of, serving, write
from support.runs import stored_episodes

import dart
from dart._support.images import png_size
from dart.envs.gymnasium._spaces import to_text
from dart.records import Action, Counts
from dart.testing import MODEL, completion

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

OWN = """
import os, pathlib, time
import gymnasium as gym
import numpy as np

class Echo(gym.Env):
    observation_space = action_space = gym.spaces.Text(20)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return "say", {}
    def step(self, text):
        marker = pathlib.Path(__file__).with_name(text)
        if text in ("die", "hang") and not marker.exists():
            marker.touch()
            os._exit(1) if text == "die" else time.sleep(60)
        return "again", len(text), False, False, {}

class Picture(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (24, 32, 3), np.uint8)
    action_space = gym.spaces.Discrete(2, start=5)
    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros((24, 32, 3), np.uint8), {}
    def step(self, action):
        return np.zeros((24, 32, 3), np.uint8), action, True, False, {}

gym.register("Echo-v0", Echo, max_episode_steps=2)
gym.register("Picture-v0", Picture)
"""


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def configure(tmp_path, vllm):
    (tmp_path / "own_envs.py").write_text(OWN)
    text = 'env.kind = "gymnasium"\nagent.kind = "verbatim"\nenv.max_concurrent = 1'
    server = [f"policy.urls={vllm.url}", f"policy.model={MODEL}", "rollout.group_size=1"]
    return lambda name, *more: write(tmp_path, text, f"tasks.names={name}", *server, *more)


async def test_seeds_and_rewards_are_gymnasiums_own(configure, vllm):
    replies = iter(["Hit.", "fold", *["stick"] * 9])
    vllm.reply = lambda body: completion(next(replies) if body["max_tokens"] > 1 else "x")
    options = ['env.options.actions=["stick", "hit"]', "env.options.invalid_reward=-0.25"]
    config = configure("Blackjack-v1", *options, "run.seed=2")
    await dart.arun(config)
    [episode] = await stored_episodes(config)
    direct = gymnasium.make("Blackjack-v1")
    hand = direct.reset(seed=episode.seed % 2**32)[0]
    after_hit = direct.step(1)
    expected = [after_hit[1]] if after_hit[2] else [0, -0.25, direct.step(0)[1]]
    assert episode.steps[0].prompt[-1].parts == (" ".join(map(str, hand)),)
    assert (episode.step_rewards, episode.reward) == (expected, sum(expected))
    assert episode.scores == {"truncated": 0, "invalid_actions": expected.count(-0.25)}


@pytest.mark.parametrize("reply", ["die", "hang"])
async def test_a_broken_worker_is_a_fault_and_is_replaced(configure, vllm, reply):
    vllm.reply = lambda _: completion(reply)
    config = configure("own_envs:Echo-v0", "env.timeout=8")
    assert (await dart.arun(config)).episodes == Counts(scored=1, fault=1)
    scored = (await stored_episodes(config))[-1]
    assert (scored.step_rewards, scored.scores["truncated"]) == ([len(reply)] * 2, 1)


def test_a_goal_that_is_no_text_stays_in_the_observation():
    assert to_text({"mission": "Go.", "at": 1, "goal": (3, 4)}) == "at: 1\ngoal: 3 4"


async def test_images_and_labels(configure):
    config = configure("own_envs:Picture-v0", "env.observe=screenshot")
    async with serving(config) as provider, episode_of(provider, "own_envs:Picture-v0") as episode:
        seen = await episode.observe()
        assert png_size(seen.screenshot) == (32, 24)
        assert [element.label for element in seen.elements] == ["5", "6"]
        assert await episode.act(Action("click", seen.elements[1].x, seen.elements[1].y))
        assert (await episode.score("done"))["reward"] == 6


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("FrozenLak-v1", "Did you mean: `FrozenLake`"),
        ("Pendulum-v1", "its actions are Box"),
        ("own_envs:Picture-v0", 'Set env.observe = "screenshot"'),
    ],
)
async def test_what_cannot_be_played_is_refused_before_any_episode(configure, name, complaint):
    with pytest.raises((dart.RemoteError, dart.ConfigError), match=complaint):
        await dart.arun(config := configure(name))
    assert await stored_episodes(config) == []
