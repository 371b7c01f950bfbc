"""What counts as a reward."""

import math
import numbers
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal

from msgspec import Struct

from dart.actors import Fault

MAX_COMPONENTS = 100
MAX_NAME_LENGTH = 100
_REWARD_KEYS = ("reward", "score")
_STEPS_KEY = "step_rewards"


class Score(Struct, frozen=True):
    """A reward, with what a dict gave beside it."""

    reward: float
    scores: dict[str, float] = {}
    """The named components."""
    step_rewards: list[float] = []
    """Empty, or the part of `reward` that each step earned."""


def read_score(given: object) -> Score:
    """Read a number, or a dict with `reward` or else `score`. Anything else is a fault.

    A dict's other numbers and truth values are components. With `step_rewards` and neither of the
    two keys, the reward is their sum.
    """
    if isinstance(given, Score):
        return given
    if not isinstance(given, Mapping):
        return Score(require_finite(given))
    step_rewards = _step_rewards(given.get(_STEPS_KEY))
    key = next((key for key in _REWARD_KEYS if key in given), None)
    if key is None and not step_rewards:
        raise _unusable(f'the reward is {given!r:.200}, which has neither "reward" nor "score"')
    reward = require_finite(given[key] if key else sum(step_rewards))
    others = {name: value for name, value in given.items() if name not in (key, _STEPS_KEY)}
    return Score(reward, _components(others), step_rewards)


def _components(fields: Mapping[object, object]) -> dict[str, float]:
    """Text, lists and the like are left out, and so is NaN, which stands for "does not apply"."""
    numbers_only = {
        str(name).encode(errors="replace").decode(): number
        for name, value in fields.items()
        if (number := as_finite(value)) is not None
    }
    if len(numbers_only) > MAX_COMPONENTS:
        raise _unusable(f"the reward has more than {MAX_COMPONENTS} components")
    if any(len(name) > MAX_NAME_LENGTH for name in numbers_only):
        raise _unusable(f"a component's name has more than {MAX_NAME_LENGTH} characters")
    return numbers_only


def _step_rewards(given: object) -> list[float]:
    if hasattr(given, "tolist"):
        given = given.tolist()
    if given is None:
        return []
    if not isinstance(given, list | tuple):
        raise _unusable(f"step_rewards is {given!r:.200}, which is no list of numbers")
    return [require_finite(reward) for reward in given]


def _unusable(problem: str) -> Fault:
    return Fault(problem, retryable=False)


def as_finite(reward: object) -> float | None:
    """Return `reward` as a float, or None unless it is one finite number or a truth value."""
    if hasattr(reward, "tolist"):  # one of NumPy's or torch's
        reward = reward.tolist()
    with suppress(OverflowError, ValueError):
        if isinstance(reward, numbers.Real | Decimal) and math.isfinite(reward):
            return float(reward)
    return None


def require_finite(reward: object) -> float:
    """Return `reward` as a float, or raise a fault unless it is a finite number."""
    number = as_finite(reward)
    if number is None:
        raise Fault(f"the reward is {reward!r:.200}, which is not a finite number", retryable=False)
    return number
