"""Tasks in LibreOffice Calc."""

from collections.abc import Callable
from random import Random

from dart.envs.desktop._task import DesktopTask
from dart.envs.desktop.tasks._open_document import (
    Cell,
    libreoffice,
    read_formulas,
    read_rows,
    spreadsheet,
)
from dart.envs.desktop.tasks._parts import ENTER, GOODS, PLACES, SAVE, press, write
from dart.records import Action

_NAME_BOX = (50, 107)

Rows = list[list[Cell]]


def _table(rng: Random, heading: list[Cell], names: list[str], count: int) -> Rows:
    numbers = rng.sample(range(10, 100), count)
    pairs = zip(rng.sample(names, count), numbers, strict=True)
    body: Rows = [[name, number] for name, number in pairs]
    return [heading, *body]


def _go_to(cell: str) -> list[Action]:
    return [Action("click", *_NAME_BOX), write(cell), ENTER]


def _edit(
    name: str,
    instruction: str,
    before: Rows,
    after: Rows,
    steps: list[Action],
    also: Callable[[str], bool] = bool,
) -> DesktopTask:
    """A task that turns the sheet from `before` into `after`, in a file of which `also` holds."""
    path = f"Documents/{name}.fods"
    shown = [list(map(str, row)) for row in after]
    return DesktopTask(
        instruction=f"{instruction} Then save the file.",
        files={path: spreadsheet(before)},
        start=libreoffice(path),
        check=lambda state: read_rows(state.text(path)) == shown and also(state.text(path)),
        solution=[*steps, SAVE],
    )


def change_cell(rng: Random) -> DesktopTask:
    rows = _table(rng, ["Item", "Stock"], GOODS, 5)
    place = rng.randint(1, 5)
    item = rows[place][0]
    stock = rng.randint(100, 999)
    after = [*rows[:place], [item, stock], *rows[place + 1 :]]
    steps = [*_go_to(f"B{place + 1}"), write(str(stock)), ENTER]
    return _edit("stock", f"Set the stock of {item} to {stock}.", rows, after, steps)


def sum_column(rng: Random) -> DesktopTask:
    count = rng.randint(4, 8)
    rows = _table(rng, ["City", "Sales"], PLACES, count)
    total = sum(int(sales) for _, sales in rows[1:])
    cell = f"B{count + 2}"
    instruction = f"Put a formula for the total of the sales into {cell}."
    steps = [*_go_to(cell), write(f"=SUM(B2:B{count + 1})"), ENTER]
    after: Rows = [*rows, ["", total]]
    return _edit("sales", instruction, rows, after, steps, lambda file: any(read_formulas(file)))


def add_rows(rng: Random) -> DesktopTask:
    rows = _table(rng, ["Office", "Staff"], PLACES, 6)
    new = rows[-3:]
    listed = ", ".join(f"{office} with {staff}" for office, staff in new)
    steps = _go_to("A5")
    for office, staff in new:
        steps += [write(str(office)), press("tab"), write(str(staff)), ENTER]
    return _edit("offices", f"Add these offices below: {listed}.", rows[:-3], rows, steps)


def delete_row(rng: Random) -> DesktopTask:
    rows = _table(rng, ["Product", "Price"], GOODS, 6)
    place = rng.randint(1, 5)
    steps = [*_go_to(f"A{place + 1}"), press("shift+space"), press("ctrl+-")]
    after = rows[:place] + rows[place + 1 :]
    return _edit("prices", f"Delete the row of {rows[place][0]}.", rows, after, steps)


TASKS = [change_cell, sum_column, add_rows, delete_row]
