"""Advantages: how much better each episode of a group did than the others."""

import statistics
from collections.abc import Sequence

from dart.records import Episode

_EPSILON = 1e-6
_HUGE = 1e300


def episode_advantage(group: Sequence[Episode]) -> list[float]:
    """GRPO's advantage, one number for each episode. This is `train.advantage = "episode"`.

        A = (R - mean(R)) / (std(R) + 1e-6)

    The mean and the sample deviation are over the group's rewards.
    """
    rewards = [_reward(episode) for episode in group]
    return _standardise(rewards, population=rewards)


def step_weighted_advantage(group: Sequence[Episode]) -> list[float]:
    """DART-GUI's advantage, one number for each episode. This is `train.advantage = "step"`.

        A = (R - mean(R)) / (std(R) + 1e-6)

    In the mean and the sample deviation, an episode's reward counts once for each of its steps.
    """
    rewards = [_reward(episode) for episode in group]
    step_rewards = [_reward(episode) for episode in group for _ in episode.steps]
    return _standardise(rewards, population=step_rewards or rewards)


def dr_grpo_advantage(group: Sequence[Episode]) -> list[float]:
    """Dr. GRPO's advantage, one number for each episode. This is `train.advantage = "dr_grpo"`.

        A = R - mean(R)

    Without the deviation, a group whose rewards hardly differ counts for little.
    """
    rewards = [_reward(episode) for episode in group]
    mean = statistics.mean(rewards)
    return [reward - mean for reward in rewards]


def rloo_advantage(group: Sequence[Episode]) -> list[float]:
    """The leave-one-out advantage, one number for each episode. This is `train.advantage = "rloo"`.

    A = R - mean(R of the others) = (R - mean(R)) n / (n - 1)
    """
    scale = len(group) / max(len(group) - 1, 1)
    return [scale * advantage for advantage in dr_grpo_advantage(group)]


ADVANTAGES = {
    "episode": episode_advantage,
    "step": step_weighted_advantage,
    "dr_grpo": dr_grpo_advantage,
    "rloo": rloo_advantage,
}
"""The short names that `train.advantage` takes."""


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
