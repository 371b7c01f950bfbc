"""The reward that an agent gives itself, where there is no `agent.reward`."""

from collections.abc import Mapping

from dart._support.rewards import Score, read_score
from dart.actors import Fault
from dart.config import Config
from dart.gateway._faults import NoReward

_REWARD_KEYS = ("reward", "score", "step_rewards")


def is_reward_optional(config: Config) -> bool:
    """Tell whether the run learns from something else, so that an agent may give no reward."""
    # `dart eval` removes the teacher, and must play what the run's own evaluations do.
    has_teacher = config.teacher or "teacher.model" in config.origin.written
    return bool(config.judge or config.reward.episode or config.reward.group or has_teacher)


def names_a_reward(given: object) -> bool:
    """Tell whether `given` is a dict with one of the keys that hold a reward."""
    return isinstance(given, Mapping) and any(key in given for key in _REWARD_KEYS)


def is_only_an_answer(given: object) -> bool:
    """Tell whether `given` is not meant as a reward, unlike a broken one such as NaN."""
    if isinstance(given, Mapping):
        return not names_a_reward(given)
    return given is None or isinstance(given, str | list | tuple)


def read_own_reward(given: object) -> Score:
    """Read what an agent gave as its reward, or raise `NoReward`."""
    if given is None or (isinstance(given, Mapping) and given.get("reward", 0) is None):
        raise NoReward(
            "the agent gave no reward, but None. Give a low one if the model has no answer."
        )
    try:
        return read_score(given)
    except Fault as fault:
        raise NoReward(f"the agent gave no usable reward: {fault}.") from None
