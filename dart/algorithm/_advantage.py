"""Advantages: how much better each episode of a group did than the others.

With step rewards, each formula is applied once for each step number t. R is then what an episode
earned from its step t on, and the result has a list for each episode, with a number for each step.
"""

import statistics
from collections.abc import Callable, Sequence
from itertools import accumulate
from operator import sub

from dart.records import Episode

_EPSILON = 1e-6
_HUGE = 1e300

Advantages = list[float] | list[list[float]]


def episode_advantage(group: Sequence[Episode]) -> Advantages:
    """GRPO's advantage, one number for each episode. This is `train.advantage = "episode"`.

        A = (R - mean(R)) / (std(R) + 1e-6)

    The mean and the sample deviation are over the group's rewards.
    """
    return _compare(group, lambda rewards: _standardise(rewards, population=rewards))


def step_weighted_advantage(group: Sequence[Episode]) -> Advantages:
    """DART-GUI's advantage, one number for each episode. This is `train.advantage = "step"`.

        A = (R - mean(R)) / (std(R) + 1e-6)

    In the mean and the sample deviation, an episode's reward counts once for each of its steps.
    """

    def standardise(rewards: list[float]) -> list[float]:
        pairs = zip(rewards, group, strict=True)
        repeated = [reward for reward, episode in pairs for _ in episode.steps]
        return _standardise(rewards, population=repeated or rewards)

    return _compare(group, standardise)


def dr_grpo_advantage(group: Sequence[Episode]) -> Advantages:
    """Dr. GRPO's advantage, one number for each episode. This is `train.advantage = "dr_grpo"`.

        A = R - mean(R)

    It does not divide by the deviation, so a group whose rewards hardly differ counts for little.
    """
    return _compare(group, _centre)


def rloo_advantage(group: Sequence[Episode]) -> Advantages:
    """The leave-one-out advantage, one number for each episode. This is `train.advantage = "rloo"`.

        A = R - mean(R of the others) = (R - mean(R)) n / (n - 1)

    n is the number of episodes in the group.
    """
    scale = len(group) / max(len(group) - 1, 1)
    return _compare(group, lambda rewards: [scale * centred for centred in _centre(rewards)])


ADVANTAGES = {
    "episode": episode_advantage,
    "step": step_weighted_advantage,
    "dr_grpo": dr_grpo_advantage,
    "rloo": rloo_advantage,
}
"""The short names that `train.advantage` takes."""


def returns_by_step(group: Sequence[Episode]) -> list[list[float]]:
    """For each step number, what each episode earned from that step on.

    An episode that has ended stays at its last step's value, so it makes no difference whether a
    reward is given for the last step or at the end. Without step rewards there is one row.
    """
    returns = [
        list(accumulate(episode.step_rewards[:-1], sub, initial=_reward(episode)))
        for episode in group
    ]
    longest = max(map(len, returns), default=1)
    return [[own[min(step, len(own) - 1)] for own in returns] for step in range(longest)]


def _compare(group: Sequence[Episode], formula: Callable[[list[float]], list[float]]) -> Advantages:
    rows = [formula(returns) for returns in returns_by_step(group)]
    if not any(episode.step_rewards for episode in group):
        return rows[0]
    return [
        [rows[min(step, len(rows) - 1)][member] for step in range(len(episode.steps))]
        for member, episode in enumerate(group)
    ]


def _centre(rewards: Sequence[float]) -> list[float]:
    mean = statistics.mean(rewards)
    return [reward - mean for reward in rewards]


def _standardise(rewards: Sequence[float], population: Sequence[float]) -> list[float]:
    if max(map(abs, rewards)) > _HUGE:  # their differences could overflow
        rewards = [reward / 4 for reward in rewards]
        population = [reward / 4 for reward in population]
    mean = statistics.mean(population)
    deviation = statistics.stdev(population) if len(population) > 1 else 1
    return [(reward - mean) / (deviation + _EPSILON) for reward in rewards]


def _reward(episode: Episode) -> float:
    if episode.reward is None:
        raise ValueError(f"episode {episode.id} was not scored, so it has no advantage")
    return episode.reward
