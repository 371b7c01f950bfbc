"""Mean rewards on any scale: their intervals, their text, the best version and the warnings."""

import math
import sys

import pytest

from bench.intervals import coverage
from dart._support.means import Rewards, component_means, episode_mean, instance_mean, paired_mean
from dart._support.stats import Tally, paired_interval, rate_interval
from dart.learn._collapse import CollapseWatch, reward_metrics
from dart.report import format_components, format_mean
from dart.store import Trial
from dart.store._results import best_version, to_standings


def instances(*rewards):
    return [Rewards.of(one) for one in rewards]


def test_an_interval_is_students_with_the_extremes_added():
    # 1, 2, 3, 6 and the extremes 0 and 7 have a mean of 3.167 and an error of 1.138, and t is 2.571
    found = instance_mean(instances([0, 2], [2, 2], [3, 3], [5, 7]))
    assert found == pytest.approx((3, 0.242, 6.091), abs=0.003)


def test_rewards_of_0_or_1_get_the_intervals_of_success():
    before = instances([0, 1], [0, 0], [1, 1])
    after = instances([1, 1], [0, 1], [1, 1])
    tallies = [Tally(1, 2), Tally(0, 2), Tally(2, 2)]
    later = [Tally(2, 2), Tally(1, 2), Tally(2, 2)]
    assert instance_mean(before) == rate_interval(tallies)
    assert paired_mean([*zip(before, after, strict=True)]) == pytest.approx(
        paired_interval([*zip(tallies, later, strict=True)])
    )


def test_repeats_add_no_certainty_and_equal_rewards_give_no_interval():
    once = instances([-1], [2], [5])
    assert instance_mean(instances([-1] * 50, [2] * 50, [5] * 50)) == instance_mean(once)
    assert instance_mean(instances([-3], [-3])) == (-3, None, None)
    uneven = instances([2, 2, 2], [6])
    assert (instance_mean(uneven).value, episode_mean(uneven).value) == (4, 3)


@pytest.mark.parametrize(("scale", "shift"), [(1000, -5000), (1e-9, 0), (1e300, 0)])
def test_an_interval_follows_the_scale(scale, shift):
    rewards = [[0.1, 0.9], [0.4, 0.5], [-0.2, 0.3]]
    moved = instances(*([reward * scale + shift for reward in one] for one in rewards))
    expected = [value * scale + shift for value in instance_mean(instances(*rewards))]
    assert instance_mean(moved) == pytest.approx(expected, rel=1e-9, abs=0)


def test_the_largest_rewards_give_finite_figures():
    low, high = instances([-sys.float_info.max] * 2, [sys.float_info.max] * 2)
    assert all(map(math.isfinite, [*instance_mean([low, high]), *paired_mean([(low, high)])]))
    assert "inf" not in format_mean(*instance_mean([high, high, low]))


@pytest.mark.slow
@pytest.mark.parametrize(("count", "repeats"), [(8, 8), (30, 8), (60, 1)])
def test_intervals_cover_the_truth(count, repeats):
    held = coverage(count, repeats, 0.4, rounds=400)
    assert min(held["evaluation"], held["run"], held["change"]) > 0.92
    assert held["evaluation"] < 1
    assert (held["naive"] < 0.7) == (repeats > 1)


def test_a_component_is_averaged_over_the_episodes_that_have_it():
    scores = [{"a": 1, "b": -4}, {"a": 0}, {}]
    assert component_means((one, 1) for one in scores) == {"a": 0.5, "b": -4}


def test_text_has_the_digits_that_an_interval_needs():
    assert format_mean(0.51234, 0.4, 0.61234) == "0.512 (95% interval 0.4 to 0.612)"
    assert format_mean(-1000.123, -1000.2, -1000) == "-1000.1 (95% interval -1000.2 to -1000)"


def test_components_stay_on_one_line():
    assert format_components({"a\nState": 1, "\x1b[2J": 2}) == r"'a\nState' 1, '\x1b[2J' 2"
    assert format_components(dict.fromkeys("abcdefghijklmn", 0)).endswith("l 0, and 2 more")


@pytest.mark.parametrize(
    ("by_version", "best"),
    [
        ([[-9, -9], [-2, -4], [-5, -3]], 1),
        ([[0.1, 0.1], [0.9, 0.9], [1, 0.2]], 1),  # although only version 2 has a success
        ([[-9, -9], [-2, -4], [-1, None]], 1),  # what is not scored is no reward of 0
        ([[5, 5], [1, 2], [2, 1], [None, None]], 2),
        ([[1, 1], [1, 1], [1, None]], 1),
        ([[0, 0], [1, None], [0, 1]], 2),
        ([[3, 4]], None),
    ],
)
def test_the_best_version_has_the_highest_mean_reward(by_version, best):
    def trial(reward):
        rewards = None if reward is None else Rewards.of([reward])
        return Trial("task", 0, 1, int(reward is not None), 0, 0, rewards)

    trials = {version: [*map(trial, rewards)] for version, rewards in enumerate(by_version)}
    assert best_version(to_standings(trials)) == best


@pytest.mark.parametrize(("lowest", "highest"), [(0, 1), (-1, 1), (-300, -100), (0, 0.01), (7, 9)])
@pytest.mark.parametrize(
    ("wins", "entropy", "signs"),
    [(5, 1, []), (2, 1, ["reward"]), (4, 0.01, ["stuck"]), (9, 0.01, [])],
)
def test_signs_of_collapse_are_the_same_on_any_scale(lowest, highest, wins, entropy, signs):
    def metrics(wins, entropy):
        return reward_metrics([highest] * wins + [lowest] * (10 - wins)) | {"entropy": entropy}

    watch = CollapseWatch()
    history = [metrics(6, 1)] * 6 + [metrics(wins, entropy)] * 10
    assert [sign for one in history for sign in watch.new_signs(one)] == signs
