"""Tasks in the text editor, Mousepad."""

from random import Random

from dart.envs.desktop._task import DesktopTask
from dart.envs.desktop.tasks._parts import (
    ENTER,
    GOODS,
    SAVE,
    TOPICS,
    lines,
    press,
    sentences,
    write,
)
from dart.records import Action


def _edit(
    name: str, instruction: str, before: list[str], after: list[str], steps: list[Action]
) -> DesktopTask:
    """A task that turns the file's lines from `before` into `after`."""
    path = f"Documents/{name}"
    return DesktopTask(
        instruction=f"{instruction} Then save the file.",
        files={path: lines(before)},
        start=[["mousepad", path]],
        check=lambda state: state.text(path).splitlines() == after,
        solution=[*steps, SAVE],
    )


def append_line(rng: Random) -> DesktopTask:
    *old, new = rng.sample(GOODS, 5)
    steps = [press("ctrl+end"), write(new)]
    return _edit("pantry.txt", f"Add {new} as the last line.", old, [*old, new], steps)


def delete_line(rng: Random) -> DesktopTask:
    orders = sentences(rng, 5)
    place = rng.randrange(len(orders))
    city = orders[place].split()[-1].rstrip(".")
    kept = orders[:place] + orders[place + 1 :]
    steps = [*[press("down")] * place, press("shift+down"), press("delete")]
    return _edit("orders.txt", f"Delete the line about {city}.", orders, kept, steps)


def change_setting(rng: Random) -> DesktopTask:
    names = rng.sample(["port", "retries", "timeout", "width", "workers"], 4)
    before = [f"{name} = {rng.randint(10, 49)}" for name in names]
    place = rng.randrange(len(names))
    value = rng.randint(50, 99)
    after = [*before[:place], f"{names[place]} = {value}", *before[place + 1 :]]
    steps = [*[press("down")] * place, press("end"), press("ctrl+shift+left"), write(str(value))]
    return _edit("settings.ini", f"Set {names[place]} to {value}.", before, after, steps)


def write_list(rng: Random) -> DesktopTask:
    goods = rng.sample(GOODS, 6)
    instruction = f"Write this list, with one item on each line: {', '.join(goods)}."
    steps = [step for item in goods for step in (write(item), ENTER)]
    return _edit("shopping.txt", instruction, [], goods, steps)


def save_as(rng: Random) -> DesktopTask:
    text = lines(sentences(rng, 3))
    name = f"{rng.choice(TOPICS)}.txt"
    both = ("Documents/letter.txt", f"Desktop/{name}")
    return DesktopTask(
        instruction=f"Save a copy of this letter as {name} in the folder Desktop.",
        files={both[0]: text},
        start=[["mousepad", both[0]]],
        check=lambda state: all(state.text(path) == text.strip() for path in both),
        solution=[
            press("ctrl+shift+s"),
            press("ctrl+a"),
            write(f"/home/user/{both[1]}"),
            ENTER,
        ],
    )


TASKS = [append_line, delete_line, change_setting, write_list, save_as]
