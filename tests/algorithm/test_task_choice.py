"""DART's group size and step limit."""

import pytest

from dart.algorithm import EpisodeResult, dynamic_group_size, dynamic_step_limit


@pytest.mark.parametrize(
    ("mean", "size"), [(0, 8), (0.59, 8), (0.6, 8), (0.75, 5), (0.9, 3), (1, 2), (7, 2)]
)
def test_group_sizes_are_the_papers(mean, size):
    settings = {"full": 8, "smallest": 2, "easy_above": 0.6}
    older = [EpisodeResult(0, 1)] * 8
    assert dynamic_group_size([EpisodeResult(mean, 1)] * 8 + older, **settings) == size
    assert dynamic_group_size([EpisodeResult(mean, 1)] * 7, **settings) == 8


@pytest.mark.parametrize(
    ("newest_first", "limit"),
    [
        ([], None),
        ([(0, 30)], None),
        ([(1, 2)], 3),
        ([(0, 30), (1, 8), (1, 12), (0.5, 20)], 15),
        ([(1, 15), (1, 12)], 19),  # a success at the limit raises it
        ([(0, 15)] * 4 + [(1, 12)], None),  # and a group of failures lifts it
    ],
)
def test_step_limits(newest_first, limit):
    recent = [EpisodeResult(*one) for one in newest_first]
    assert dynamic_step_limit(recent, group_size=4, margin=0.25) == limit


@pytest.mark.parametrize(
    ("success", "failure", "success_at"), [(1, -1, 1), (100, 20, 50), (-3, -9, -5), (0.8, 0.4, 0.5)]
)
def test_group_sizes_follow_the_success_rate_on_any_scale(success, failure, success_at):
    recent = [EpisodeResult(success, 1)] * 6 + [EpisodeResult(failure, 1)] * 2
    settings = {"full": 8, "smallest": 2, "easy_above": 0.6, "success_at": success_at}
    assert dynamic_group_size(recent, **settings) == 5
