"""Whether a reply gives a row's `result`."""

import math
import re
from typing import Any

from dart.calculator._arithmetic import evaluate

_MARKED = re.compile(r"### ?ANSWER:(.*?)(?:###|$)", re.MULTILINE)
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_THOUSANDS = re.compile(r"(?<=[0-9])[,_](?=[0-9]{3}\b)")
_TOLERANCE = 0.01


def reward(task: dict[str, Any], reply: str) -> float:
    """By calc_x's rules. Those accept `23*47` for 1081, which a row with `exact` does not."""
    if task.get("result") is None or not str(task["result"]).strip():
        raise ValueError("the task's row has no `result`. Fill it in, or remove the row.")
    marked = _MARKED.search(reply)
    answer, truth = (marked[1] if marked else reply).strip(), str(task["result"]).strip()
    if answer == truth:
        return 1.0
    if len(truth) == 1 and truth.isalpha():
        return float(re.sub(r"[\s()]", "", answer) == truth)
    answer, truth = (
        _THOUSANDS.sub("", side.partition(" = around ")[0]) for side in (answer, truth)
    )
    exact = str(task.get("exact")).lower() == "true"
    if exact and not _NUMBER.fullmatch(answer):
        return 0.0
    try:
        given, wanted = evaluate(answer), evaluate(truth)
    except ValueError:
        return 0.0
    return float(given == wanted if exact else math.isclose(given, wanted, rel_tol=_TOLERANCE))
