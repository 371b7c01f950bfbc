"""Success for each task, across versions."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec import Struct

from dart.report.viewer._paging import one_page
from dart.report.viewer._source import Contents, Page
from dart.store import Attempt, settings_since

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


def _comparable(contents: Contents) -> Iterator[Attempt]:
    """Training attempts with the present settings, and those of the latest kind of evaluation."""
    since = settings_since(contents.settings)
    exams = (_exam(one) for one in reversed(contents.attempts) if one.split == "eval")
    latest = next(exams, None)
    for one in contents.attempts:
        if one.split == "train" and one.started_at < since:
            continue
        if one.split == "eval" and contents.is_run and _exam(one) != latest:
            continue
        yield one


def _exam(attempt: Attempt) -> str:
    """An evaluation group's id ends with its fingerprint."""
    return "".join(attempt.group_id.split("-")[3:])


class TaskTable:
    def __init__(self, contents: Contents) -> None:
        count = contents.summary.policy_version + 1
        width = math.ceil(count / _COLUMNS)
        rows: dict[tuple[str, str], _Row] = {}
        self._columns = [(n, min(n + width, count) - 1) for n in range(0, count, width)]
        for one in _comparable(contents):
            if (row := rows.get(key := (one.task_id, one.split))) is None:
                row = rows[key] = _Row(*key, {})
            row.faults += one.outcome == "fault"
            if one.reward is not None:
                cell = row.cells.setdefault((one.version or 0) // width, [0, 0])
                if contents.is_success(one.reward):
                    cell[0] += 1
                    row.wins += 1
                cell[1] += 1
                row.scored += 1
                row.steps += one.steps
        for task, reason in contents.summary.set_aside.items():
            splits = [split for split in ("train", "eval") if (task, split) in rows]
            for split in splits or ["train"]:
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
