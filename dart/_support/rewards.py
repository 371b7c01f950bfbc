"""What counts as a reward."""

import math
import numbers
from contextlib import suppress
from decimal import Decimal

from dart.actors import Fault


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
