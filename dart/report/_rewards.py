"""Mean rewards and their components as text."""

import math
from collections.abc import Mapping

from dart.records import Change
from dart.report._text import format_pairs

_MAX_COMPONENTS = 12
_MAX_DIGITS = 12


def success_note(success_at: float, *, is_set: bool, binary: bool) -> list[str]:
    """The lines that say what a success is, unless that goes without saying."""
    if binary and 0 < success_at <= 1:
        return []
    lines = [f"A success is a reward of at least {success_at:.{_MAX_DIGITS}g}."]
    if not is_set:
        lines.append("Rewards are not all 0 or 1: set rollout.success_at, or read the mean reward.")
    return lines


def format_reward(value: float, *, sign: str = "", width: float = 0) -> str:
    """Three significant digits, or as many as show a difference of a tenth of `width`."""
    digits = 3
    if value and 0 < width < abs(value):
        digits = max(digits, math.ceil(math.log10(abs(value)) - math.log10(width)) + 1)
    rounded = float(f"{value:.{min(digits, _MAX_DIGITS)}g}")
    return f"{(rounded if math.isfinite(rounded) else value) + 0:{sign}.{_MAX_DIGITS}g}"


def format_mean(mean: float, low: float | None, high: float | None) -> str:
    """A mean reward, with its interval if it has one."""
    if low is None or high is None:
        return f"{format_reward(mean)} (all alike)"
    texts = [format_reward(value, width=high - low) for value in (mean, low, high)]
    return "{} (95% interval {} to {})".format(*texts)


def format_reward_change(change: Change) -> str:
    """A paired difference of mean rewards."""
    values = (change.difference, change.low, change.high)
    difference, low, high = (format_reward(value, sign="+") for value in values)
    return f"{difference} ({format_pairs(change)}, 95% interval {low} to {high})"


def format_components(scores: Mapping[str, float]) -> str:
    """One line, however many there are and whatever their names hold."""
    shown = [*scores.items()][:_MAX_COMPONENTS]
    parts = [f"{one_line(name)} {format_reward(mean)}" for name, mean in shown]
    if len(scores) > len(shown):
        parts.append(f"and {len(scores) - len(shown)} more")
    return ", ".join(parts)


def one_line(name: str) -> str:
    """A user's name for something, which must not pass for further rows of a report."""
    return name if name.isprintable() and name else repr(name)
