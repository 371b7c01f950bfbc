"""Reads the score in a judge's answer. What is in any doubt is a fault."""

import re
from dataclasses import dataclass

from dart._support.reasoning import split_reasoning
from dart.actors import Fault

_MAX_STORED = 100_000
"""Characters of an answer, counted from its end."""
_NUMBER = r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?"
_DECORATION = r"""[\s*_`"':=]{0,20}"""
_HAS_NUMBER = re.compile(rf"{_DECORATION}[-+.]?[0-9]")
_SCORE = re.compile(
    rf"{_DECORATION}({_NUMBER}){_DECORATION}(?:(?:/|out of) ?({_NUMBER}))?[\s*_`\"'.}}]*"
)


class Unreadable(Fault):
    """The judge answered, and gave no score that can be trusted."""

    def __init__(self, problem: str, answer: str) -> None:
        ending = f" It ended with {answer[-200:]!r}." if answer else ""
        super().__init__(f"the judge's answer {problem}.{ending}", boundary="judge")


@dataclass(frozen=True)
class Verdict:
    """A judge's score, from 0 to 1, and its whole answer."""

    score: float
    text: str


def read_verdict(answer: str, label: str, max_score: float) -> Verdict:
    """Find the one score that `label` marks, after any reasoning. Raises `Unreadable`."""
    conclusion = split_reasoning(answer)[1][-_MAX_STORED:]
    marked = re.findall(rf"{re.escape(label)}(.*)", conclusion, re.IGNORECASE)
    scores = set()
    for rest_of_line in filter(_HAS_NUMBER.match, marked):  # the others only repeat the request
        found = _SCORE.fullmatch(rest_of_line)
        if not found or float(found[2] or max_score) != max_score:
            raise Unreadable(f"has a score that is not one number out of {max_score:g}", answer)
        scores.add(float(found[1]))
    if not scores:
        raise Unreadable(f'has no line "{label}: N"', answer)
    if len(scores) > 1:
        raise Unreadable("has several scores", answer)
    score = scores.pop()
    if not 0 <= score <= max_score:
        raise Unreadable(f"has the score {score:g}, which is not from 0 to {max_score:g}", answer)
    return Verdict(score / max_score, answer[-_MAX_STORED:])
