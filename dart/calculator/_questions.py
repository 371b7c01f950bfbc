"""Word problems whose numbers are too large for a small model to work out by itself."""

import random
from typing import Any

_COUNT = 1000
_THINGS = ("pens", "eggs", "books", "cups", "nails", "coins", "keys", "hats")
_WORDINGS = {
    "+": (
        "A shop has {a} {things} and buys {b} more. How many has it now?",
        "I own {a} {things} and you own {b}. How many do we own together?",
    ),
    "-": (
        "A shop has {a} {things} and sells {b}. How many are left?",
        "I own {a} {things} and lose {b}. How many remain?",
    ),
    "*": (
        "A box holds {a} {things}. How many are in {b} boxes?",
        "A mill makes {a} {things} a day. How many in {b} days?",
    ),
    "/": (
        "{b} shops share {a} {things} equally. How many does each get?",
        "We split {a} {things} into {b} equal piles. How large is a pile?",
    ),
}


def questions() -> list[dict[str, Any]]:
    """Return 1,000 word problems, as rows with `id`, `question`, `result` and `exact`.

    They are the same in every run, and no two ask for the same calculation.
    """
    rng, rows = random.Random(0), dict[str, dict[str, Any]]()
    while len(rows) < _COUNT:
        sign, a, b = rng.choice([*_WORDINGS]), rng.randrange(120, 990), rng.randrange(13, 98)
        result = {"+": a + b, "-": a - b, "*": a * b, "/": a}[sign]
        a *= b if sign == "/" else 1
        text = rng.choice(_WORDINGS[sign]).format(a=a, b=b, things=rng.choice(_THINGS))
        row = {"id": f"q{len(rows) + 1}", "question": text, "result": str(result), "exact": True}
        rows.setdefault(f"{a}{sign}{b}", row)
    return list(rows.values())
