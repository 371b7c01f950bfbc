"""The arguments that all three formats share, read by their meaning and not by their looks."""

import ast
import math
import re
import warnings
from contextlib import suppress
from statistics import fmean

from dart._support.images import Point
from dart.agents._keys import parse_keys
from dart.records import Action

MAX_ACTIONS = 64
"""In one reply."""
MAX_WAIT_SECONDS = 60
MALFORMED = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError, OverflowError)
"""What Python's readers of JSON and of literals raise for bad text."""

_MAX_KEYS = 8
_LARGEST = 1e9
_NUMBER = re.compile(r"-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
_FAILURES = ("fail", "failed", "failure", "error", "infeasible")
_BLANK_KEYS = {" ": "space", "\n": "enter", "\t": "tab"}
_BETWEEN_KEYS = re.compile(r"""(?<=[\w'"]) ?, ?(?=[\w'"])""")
_AROUND_KEY = re.compile(r"""(?:keys ?= ?)?\[? ?['"]?(.+?)(?<![+ -])['"]? ?\]?""", re.DOTALL)


class Invalid(Exception):
    """A reply cannot be carried out. The message is a sentence for the model."""


def quoted(name: object) -> str:
    """Return a name that the model wrote, cut short and without markup, to be shown to it."""
    plain = re.sub(r"[^\w .-]", "", name)[:80] if isinstance(name, str) else ""
    return f'"{plain}"'


def to_number(value: object, name: str) -> float:
    """Read the argument `name` as a number, which may be in quotes."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            number = float(value)
            if math.isfinite(number) and abs(number) <= _LARGEST:
                return number
    raise Invalid(f"The argument {name} must be a number.")


def to_point(value: object, name: str) -> Point:
    """Read two numbers as a point, or four as a box, which stands for its centre."""
    if isinstance(value, str):
        value = _NUMBER.findall(value)
    if not isinstance(value, list | tuple) or len(value) not in (2, 4):
        raise Invalid(f"The argument {name} must be two numbers, x and y.")
    numbers = [to_number(item, name) for item in value]
    return fmean(numbers[0::2]), fmean(numbers[1::2])


def to_text(value: object, name: str) -> str:
    """Read text as it is. Only half of a surrogate pair, which cannot be stored, is replaced."""
    if not isinstance(value, str):
        raise Invalid(f"The argument {name} must be text.")
    return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_keys(value: object, name: str) -> tuple[str, ...]:
    """Read a chord. A lone letter keeps its case, since that decides what it types."""
    keys = _key_names(value, name)
    if not 0 < len(keys) <= _MAX_KEYS:
        raise Invalid(f"The argument {name} must name from 1 to {_MAX_KEYS} keys.")
    return tuple(keys) if len(keys) == 1 else tuple(key.lower() for key in keys)


def _key_names(value: object, name: str) -> list[str]:
    """A list of keys may be quoted into a string, or into a list, or split inside its quotes."""
    if isinstance(value, list | tuple):
        return [key for item in value for key in _key_names(item, name)]
    is_digit = isinstance(value, int) and 0 <= value <= 9
    text = to_text(str(value) if is_digit else value, name)
    text = text.strip() or text
    if len(text) == 1:
        return [_BLANK_KEYS.get(text, text)]
    if len(text) > 200:
        raise Invalid(f"The argument {name} is too long to name keys.")
    if text.startswith(("[", "'", '"')):
        with suppress(*MALFORMED), warnings.catch_warnings(action="ignore"):
            return _key_names(ast.literal_eval(text), name)
    keys: list[str] = []
    for piece in _BETWEEN_KEYS.split(text):
        bare = _AROUND_KEY.fullmatch(piece)
        keys += parse_keys(bare[1] if bare else piece)
    return keys


def scroll(amount: float, point: Point | None, *, is_horizontal: bool) -> Action:
    """Return a scroll, with its amount still in the model's unit. Positive is up, or right."""
    negative, positive = ("left", "right") if is_horizontal else ("down", "up")
    direction = positive if amount > 0 else negative
    x, y = point or (None, None)
    return Action("scroll", x, y, direction=direction, notches=abs(amount))


def wait(seconds: object, name: str) -> Action:
    """Return a wait. Without `seconds`, it is as long as the environment chooses."""
    if seconds is None:
        return Action("wait")
    return Action("wait", seconds=min(max(to_number(seconds, name), 0), MAX_WAIT_SECONDS))


def terminate(status: object, answer: object) -> list[Action]:
    """Return the actions that end an episode. The environment is given an answer first."""
    text = None if answer is None else to_text(answer, "answer")
    if status is not None and to_text(status, "status").strip(" \n'\"").lower() in _FAILURES:
        return [Action("call_user", text=text)]
    if text:
        return [Action("answer", text=text), Action("finished", text=text)]
    return [Action("finished")]
