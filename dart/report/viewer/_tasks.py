"""Success for each task, across versions."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from dart.records import SUCCESS
from dart.report.viewer._paging import one_page
from dart.report.viewer._source import Contents, Page

_COLUMNS = 12


class _Row(Struct):
    task: str
    split: str
    cells: dict[int, list[int]]
    """Wins and scored episodes, by column."""
    wins: int = 0
    scored: int = 0
    faults: int = 0
    steps: int = 0
    change: float | None = None
    """From its first column to its last."""
    set_aside: str = ""


_ORDERS: dict[str, Callable[[_Row], Any]] = {
    "task": lambda row: row.task,
    "split": lambda row: row.split,
    "success": lambda row: row.wins / row.scored if row.scored else None,
    "change": lambda row: row.change,
    "scored": lambda row: row.scored,
    "faults": lambda row: row.faults,
    "steps": lambda row: row.steps / row.scored if row.scored else None,
}


class TaskTable:
    def __init__(self, contents: Contents) -> None:
        count = contents.summary.policy_version + 1
        width = math.ceil(count / _COLUMNS)
        rows: dict[tuple[str, str], _Row] = {}
        self._columns = [(n, min(n + width, count) - 1) for n in range(0, count, width)]
        for one in contents.attempts:
            if (row := rows.get(key := (one.task_id, one.split))) is None:
                row = rows[key] = _Row(*key, {})
            row.faults += one.outcome == "fault"
            if one.reward is not None:
                cell = row.cells.setdefault((one.version or 0) // width, [0, 0])
                if one.reward >= SUCCESS:
                    cell[0] += 1
                    row.wins += 1
                cell[1] += 1
                row.scored += 1
                row.steps += one.steps
        for task, reason in contents.summary.set_aside.items():
            split = "eval" if (task, "eval") in rows and (task, "train") not in rows else "train"
            rows.setdefault((task, split), _Row(task, split, {})).set_aside = reason
        for row in (row for row in rows.values() if len(row.cells) > 1):
            first = row.cells[min(row.cells)]
            last = row.cells[max(row.cells)]
            row.change = last[0] / last[1] - first[0] / first[1]
        self._rows = [rows[key] for key in sorted(rows)]

    def page(self, query: Mapping[str, str]) -> Page:
        """Rows that lack the value to sort by come last either way."""
        text = query.get("q", "").casefold()
        split = query.get("split")
        order = query.get("sort", "")
        rows = [r for r in self._rows if split in (None, r.split) and text in r.task.casefold()]
        key = _ORDERS.get(order.lstrip("-"), _ORDERS["task"])
        known = sorted((r for r in rows if key(r) is not None), key=key, reverse=order[:1] == "-")
        lacking = [row for row in rows if key(row) is None]
        return one_page(known + lacking, query) | {"columns": self._columns}
