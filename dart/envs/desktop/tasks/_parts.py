"""Words to draw from, and the actions that solutions are written in."""

from random import Random

from dart.records import Action

GOODS = [
    "apples",
    "bread",
    "cheese",
    "dates",
    "eggs",
    "flour",
    "grapes",
    "honey",
    "juice",
    "kale",
    "lemons",
    "milk",
    "nuts",
]
"""No two start alike, so that a spreadsheet completes none of them to another."""
PLACES = [
    "Austin",
    "Bergen",
    "Cairo",
    "Dublin",
    "Evora",
    "Fargo",
    "Geneva",
    "Hanoi",
    "Izmir",
    "Jaipur",
    "Kyoto",
    "Lima",
]
TOPICS = [
    "archive",
    "budget",
    "contract",
    "drafts",
    "estimate",
    "forecast",
    "guide",
    "history",
    "invoice",
    "journal",
]
ENTER = Action("hotkey", keys=("enter",))
SAVE = Action("hotkey", keys=("ctrl", "s"))


def press(chord: str) -> Action:
    return Action("hotkey", keys=tuple(chord.split("+")))


def write(text: str) -> Action:
    return Action("type", text=text)


def sentences(rng: Random, count: int) -> list[str]:
    pairs = zip(rng.sample(GOODS, count), rng.sample(PLACES, count), strict=True)
    return [f"Send {rng.randint(2, 90)} boxes of {goods} to {place}." for goods, place in pairs]


def lines(items: list[str]) -> str:
    return "".join(f"{item}\n" for item in items)
