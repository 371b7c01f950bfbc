"""Rewards of every type and size."""

import sys
from decimal import Decimal
from fractions import Fraction

import numpy
import pytest
from support.fake_env import Hooks
from support.runs import game_config

import dart
from dart._support.rewards import as_finite
from dart.algorithm import episode_advantage
from dart.learn._plugin_trial import made_up_groups
from dart.records import Task

WORST = -sys.float_info.max


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (numpy.True_, 1),
        (numpy.False_, 0),
        (numpy.float16(0.5), 0.5),
        (numpy.array(2), 2),
        (Decimal("0.25"), 0.25),
        (Fraction(1, 4), 0.25),
        (numpy.array([1, 0]), None),
        (numpy.float32("nan"), None),
        (numpy.str_("1"), None),
        (Decimal("sNaN"), None),
        (1j, None),
        (10**400, None),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_what_counts_as_a_reward(given, expected):
    assert as_finite(given) == expected


def test_numpys_truth_values_give_the_right_rate(tmp_path, vllm):
    hooks = Hooks()
    hooks.reward = lambda _: numpy.True_ if len(hooks.opened) % 4 else False
    summary = dart.run(game_config(tmp_path, vllm, "env.max_concurrent=1", hooks=hooks))
    assert (summary.success_rate, summary.episodes.fault) == (0.75, 0)


@pytest.mark.parametrize("best", [1, -WORST])
def test_the_most_negative_reward_has_an_ordinary_advantage(best):
    group = made_up_groups(2, Task("one"))[0]
    group[0].reward = WORST
    group[1].reward = best
    assert episode_advantage(group) == pytest.approx([-(0.5**0.5), 0.5**0.5])


def test_a_run_goes_on_with_the_most_negative_rewards(tmp_path, vllm, learner, store_setting):
    hooks = Hooks()
    hooks.reward = lambda _: WORST if len(hooks.opened) % 2 else 0
    settings = ["env.max_concurrent=1", "train.groups_per_update=1", "eval.episodes=0"]
    settings += ["data.dynamic_rollouts=true", "rollout.passes=2", *store_setting]
    summary = dart.run(game_config(tmp_path, vllm, *settings, hooks=hooks))
    assert summary.policy_version == 4
    [fate] = summary.fates
    assert fate.mean_reward == pytest.approx(WORST / 2)
