"""Arithmetic on a model's text. Every input and every value is bounded, so it ends at once."""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from fractions import Fraction
from typing import Any

Number = Fraction | float

MAX_CHARACTERS = 500
MAX_BITS = 1000
_SIGNS = str.maketrans({"^": "**", "\u00d7": "*", "\u00f7": "/", "\u2212": "-"})
_CONSTANTS = {"pi": math.pi, "e": math.e, "tau": math.tau}
_MATH = "sqrt exp log log2 log10 sin cos tan asin acos atan floor ceil radians degrees"


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if max(_bits(base) - 1, 1) * abs(exponent) > MAX_BITS:
            raise OverflowError
        return base ** int(exponent)
    return math.pow(base, exponent)


def _factorial(number: Number) -> int:
    if number > 200:
        raise OverflowError
    return math.factorial(int(number)) if number == int(number) else math.factorial(-1)


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in _MATH.split()},
    "abs": abs,
    "min": min,
    "max": max,
    "pow": _power,
    "factorial": _factorial,
}


def evaluate(text: str) -> Number:
    """Raises `ValueError`, with a reason that a model can read."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"longer than {MAX_CHARACTERS} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            return _value(ast.parse(text.translate(_SIGNS).strip(), mode="eval").body)
    except OverflowError:
        raise ValueError("too large") from None
    except ZeroDivisionError:
        raise ValueError("division by zero") from None
    except (ValueError, SyntaxError, TypeError, KeyError, RecursionError, MemoryError):
        raise ValueError("not arithmetic") from None


def to_text(number: Number) -> str:
    return str(int(number)) if number == int(number) else f"{float(number):.10g}"


def _value(node: ast.expr) -> Number:
    match node:
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            result = Fraction(repr(number)) if math.isfinite(number) else number
        case ast.Name(id=name):
            result = _CONSTANTS[name]
        case ast.UnaryOp(op=sign, operand=operand):
            result = _OPERATORS[type(sign)](_value(operand))
        case ast.BinOp(left=left, op=sign, right=right):
            result = _OPERATORS[type(sign)](_value(left), _value(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            result = _FUNCTIONS[name](*map(_value, arguments))
        case _:
            raise TypeError
    bounded = result if isinstance(result, float) else Fraction(result)
    if not math.isfinite(bounded) if isinstance(bounded, float) else _bits(bounded) > MAX_BITS:
        raise OverflowError
    return bounded


def _bits(number: Fraction) -> int:
    return max(number.numerator.bit_length(), number.denominator.bit_length())
