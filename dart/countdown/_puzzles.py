"""Puzzles that are small enough for a 135M-parameter model, and solved ones for its warm-up."""

import itertools
from collections.abc import Sequence
from typing import Any

from dart.config import Config
from dart.countdown._reward import evaluate
from dart.tasks import split_tasks, table_tasks

_NUMBERS = range(12, 4, -1)
_SIGNS = "+-*"
_RULES = "Write an expression that uses each number once."


def puzzles() -> list[dict[str, Any]]:
    """Return each choice of three numbers, with each target that signs between them give.

    The rows are in verl's form. They are the same in every run, and no two are the same puzzle.
    """
    return [
        _row(numbers, target)
        for numbers in itertools.combinations_with_replacement(_NUMBERS, 3)
        for target in _solutions(numbers)
    ]


def demonstrations(config: Config) -> list[dict[str, Any]]:
    """Return the run's training puzzles with their solutions, and never a held-out one."""
    split = split_tasks(config, table_tasks(config, lambda note: None))
    solved = []
    for task in split.train:
        truth = task.data["reward_model"]["ground_truth"]
        solution = _solutions(truth["numbers"]).get(truth["target"])
        if solution and "eval" not in task.splits:
            reply = {"role": "assistant", "content": solution}
            solved.append({"messages": [*task.data["prompt"], reply]})
    return solved


def _solutions(numbers: Sequence[int]) -> dict[int, str]:
    """An expression for each positive target, with the numbers in their order and no brackets."""
    solutions: dict[int, str] = {}
    for signs in itertools.product(_SIGNS, repeat=len(numbers) - 1):
        rest = (f"{sign}{number}" for sign, number in zip(signs, numbers[1:], strict=True))
        expression = f"{numbers[0]}{''.join(rest)}"
        value, _ = evaluate(expression)
        if value > 0:
            solutions.setdefault(int(value), expression)
    return solutions


def _row(numbers: Sequence[int], target: int) -> dict[str, Any]:
    listed = ",".join(map(str, numbers))
    return {
        "id": f"{listed}={target}",
        "data_source": "countdown",
        "prompt": [
            {"role": "system", "content": _RULES},
            {"role": "user", "content": f"Numbers: {listed} Target: {target}"},
        ],
        "ability": "math",
        "reward_model": {
            "style": "rule",
            "ground_truth": {"numbers": list(numbers), "target": target},
        },
    }
