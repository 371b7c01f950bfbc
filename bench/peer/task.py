"""The quickstart's `click-button` as one reply to one prompt, which both trainers can take."""

import random
from typing import Any

_LABELS = "Ok okay Yes no Submit next Previous cancel Close send Save open Reply back Done skip"
_OTHERS = ["textbox", "checkbox", "link", "menu"]
_OPENING = [
    {
        "role": "system",
        "content": "You control a web page. Reply with one command: click ELEMENT, type TEXT, "
        "press KEY, scroll up, scroll down or drag ELEMENT to ELEMENT.",
    },
    {"role": "user", "content": "Elements: red | teal | Send\nTask: Choose teal."},
    {"role": "assistant", "content": "click teal"},
]


def rows(split: str, count: int) -> list[dict[str, Any]]:
    """Rows in verl's form. Two splits draw from millions of pages, with seeds of their own."""
    rng = random.Random(split)
    return [_row(rng) for _ in range(count)]


def training_rows() -> list[dict[str, Any]]:
    return rows("train", 400)


def compute_score(solution_str: str, ground_truth: str) -> float:
    return float(solution_str.strip() == ground_truth)


def _row(rng: random.Random) -> dict[str, Any]:
    buttons = rng.sample(_LABELS.split(), 4)
    elements = [*buttons, *rng.sample(_OTHERS, 2)]
    rng.shuffle(elements)
    page = f'Elements: {" | ".join(elements)}\nTask: Click on the "{buttons[0]}" button.'
    return {
        "prompt": [*_OPENING, {"role": "user", "content": page}],
        "reward_model": {"ground_truth": f"click {buttons[0]}"},
    }
