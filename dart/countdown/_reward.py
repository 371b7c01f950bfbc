"""Whether a reply reaches a puzzle's target. The reply is parsed, and nothing in it is run."""

import ast
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

MAX_CHARACTERS = 200
"""With no powers, this bounds the depth of an expression and the size of its value."""

_ARITHMETIC = re.compile(r"[0-9+\-*/() ]+")
_SIGNS = str.maketrans("\u00d7\u00f7\u2212", "*/-")
_OPERATORS: dict[type, Callable[[Fraction, Fraction], Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def compute_score(solution_str: str, ground_truth: dict[str, Any]) -> dict[str, float]:
    """Score 1 for an expression that is `valid`, as it uses each number once, and hits `target`."""
    try:
        value, numbers = evaluate(_expression_in(solution_str))
    except ValueError:
        return {"score": 0.0, "valid": 0.0}
    is_valid = sorted(numbers) == sorted(ground_truth["numbers"])
    return {"score": float(is_valid and value == ground_truth["target"]), "valid": float(is_valid)}


def evaluate(expression: str) -> tuple[Fraction, list[int]]:
    """Return the exact value of + - * / on whole numbers, and those numbers.

    Raises `ValueError` for anything else.
    """
    if len(expression) > MAX_CHARACTERS or not _ARITHMETIC.fullmatch(expression):
        raise ValueError("not arithmetic")
    numbers: list[int] = []
    try:
        return _value(ast.parse(expression, mode="eval").body, numbers), numbers
    except (SyntaxError, ZeroDivisionError) as error:
        raise ValueError("not arithmetic") from error


def _expression_in(reply: str) -> str:
    """The last `<answer>` block, or else all that follows any reasoning, up to an equals sign."""
    answer = reply.rpartition("</think>")[2].rpartition("<answer>")[2].partition("</answer>")[0]
    return answer.partition("=")[0].strip().translate(_SIGNS)


def _value(node: ast.expr, numbers: list[int]) -> Fraction:
    """Evaluate a node, and add the numbers in it to `numbers`."""
    match node:
        case ast.Constant(value=int(number)):
            numbers.append(number)
            return Fraction(number)
        case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
            return _OPERATORS[type(sign)](_value(left, numbers), _value(right, numbers))
    raise ValueError("not arithmetic")
