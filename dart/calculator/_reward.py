"""Whether a reply gives a row's `result`."""

import math
import re
from typing import Any

from dart.calculator._arithmetic import evaluate

_MARKED = re.compile(r"### ?ANSWER:(.*?)(?:###|$)", re.MULTILINE)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_THOUSANDS = re.compile(r"(?<=[0-9])[,_](?=[0-9]{3}\b)")
_DECIMAL_COMMA = re.compile(
    r"-?((0|[0-9]{4,}|[0-9]{1,3}(\.[0-9]{3})+),[0-9]+|[0-9]+,([0-9]{1,2}|[0-9]{4,}))"
)
"""A comma that cannot separate thousands, as a European spreadsheet saves a fraction."""
_TOLERANCE = 0.01


def reward(task: dict[str, Any], reply: str) -> float:
    """Return 1 if the reply gives the row's `result`, and 0 otherwise.

    It follows the rules of agent-lightning's calc_x, which accept `23*47` for 1081, or a number
    within 1%. A row whose `exact` is true accepts only the number itself.
    """
    if task.get("result") is None or not str(task["result"]).strip():
        raise ValueError("the task's row has no `result`. Fill it in, or remove the row.")
    marked = _MARKED.search(reply)
    answer, truth = (marked[1] if marked else reply).strip(), str(task["result"]).strip()
    if answer == truth:
        return 1.0
    if len(truth) == 1 and truth.isalpha():
        return float(re.sub(r"[\s()]", "", answer) == truth)
    exact = str(task.get("exact")).lower() == "true"
    if _DECIMAL_COMMA.fullmatch(truth):  # it may also be two numbers, so nothing near it will do
        truth = truth.replace(".", "").replace(",", ".")
        exact = True
    answer = _plain(answer)
    truth = _plain(truth)
    if exact and not _NUMBER.fullmatch(answer):
        return 0.0
    try:
        given, wanted = evaluate(answer), evaluate(truth)
    except ValueError:
        return 0.0
    return float(given == wanted if exact else math.isclose(given, wanted, rel_tol=_TOLERANCE))


def _plain(number: str) -> str:
    """Without an approximation after it, and with no separators of thousands."""
    return _THOUSANDS.sub("", number.partition(" = around ")[0])
