"""Step rewards in the built-in advantages, against their formulas written out with NumPy."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from dart.algorithm import rewards_differ
from dart.algorithm._advantage import ADVANTAGES
from dart.config import TrainConfig
from dart.learn._episodes import episode_without_text
from dart.learn._prefetch import to_trajectory
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.records import Sample


def episode(reward, steps, step_rewards=()):
    played = episode_without_text("id", reward, [Sample([1], [2])] * steps)
    return replace(played, step_rewards=list(step_rewards))


def advantages(name, group, **options):
    plugin = AdvantagePlugin(TrainConfig(advantage=name), None)
    return plugin.of_each_step([to_trajectory(one, **options) for one in group])


def earned_from(one, step):
    rewards = one.step_rewards or [0] * len(one.steps)
    at_the_end = one.reward - sum(rewards)
    return sum(rewards[min(step, len(rewards) - 1) :]) + at_the_end


def reference(name, group, member, step):
    earned = np.array([earned_from(one, step) for one in group])
    own = earned[member]
    if name == "rloo":
        return own - np.delete(earned, member).mean()
    if name == "dr_grpo":
        return own - earned.mean()
    if name == "step":
        earned = np.repeat(earned, [len(one.steps) for one in group])
    return (own - earned.mean()) / (earned.std(ddof=1) + 1e-6)


def own_advantage(group):
    return [one.step_rewards for one in group]


@pytest.mark.parametrize("name", ADVANTAGES)
def test_a_step_is_credited_with_what_is_earned_from_it_on(name):
    rng = random.Random(0)
    for _ in range(20):
        lengths = [rng.randint(1, 5) for _ in range(rng.randint(2, 6))]
        group = [
            episode(rng.gauss(), n, [rng.gauss() for _ in range(n)] if rng.random() < 0.7 else [])
            for n in lengths
        ]
        expected = [reference(name, group, i, t) for i, n in enumerate(lengths) for t in range(n)]
        assert advantages(name, group) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("name", ADVANTAGES)
def test_a_reward_for_the_last_step_is_exactly_a_reward_at_the_end(name):
    at_the_end = [episode(0.3, 1), episode(1, 4), episode(-2, 2)]
    last = [episode(0.3, 1, [0.3]), episode(1, 4, [0, 0, 0, 1]), episode(-2, 2, [0, -2])]
    assert advantages(name, last) == advantages(name, at_the_end)


def test_equal_rewards_have_a_signal_if_they_were_earned_at_different_steps():
    early = episode(1, 2, [1, 0])
    late = episode(1, 2, [0, 1])
    assert advantages("dr_grpo", [early, late]) == [0, -0.5, 0, 0.5]
    assert rewards_differ([early, late])
    assert not rewards_differ([early, early])
    assert not rewards_differ([late, episode(1, 5)])


def test_your_own_advantage_gets_them():
    group = [episode(1, 2, [3, 4]), episode(0, 1, [5])]
    assert advantages(f"{__name__}:own_advantage", group, with_episode=True) == [3, 4, 5]
