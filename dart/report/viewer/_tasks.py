"""Reward and success for each task, across versions."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from dart._support.means import UNIT
from dart.report.viewer._paging import one_page, sorted_by
from dart.report.viewer._source import Contents, Page, mean_components
from dart.store import Attempt, settings_since

_COLUMNS = 12
_MAX_COMPONENTS = 4

_Cell = tuple[int, int, float]
"""The successes, the scored episodes, and their mean reward."""


class _Row(Struct, gc=False):
    task: str
    split: str
    instruction: str
    cells: dict[int, _Cell] = {}
    """By column."""
    wins: int = 0
    scored: int = 0
    faults: int = 0
    steps: int = 0
    reward: float | None = None
    scores: dict[str, float] = {}
    change: float | None = None
    """Of the run's measure, from the row's first column to its last."""
    set_aside: str = ""


_ORDERS: dict[str, Callable[[_Row], Any]] = {
    "task": lambda row: row.task,
    "split": lambda row: row.split,
    "success": lambda row: row.wins / row.scored if row.scored else None,
    "reward": lambda row: row.reward,
    "change": lambda row: row.change,
    "scored": lambda row: row.scored,
    "faults": lambda row: row.faults,
    "steps": lambda row: row.steps / row.scored if row.scored else None,
}


class TaskTable:
    """A row for each task and split. A column is one version, or a range of them."""

    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        count = contents.summary.policy_version + 1
        self._width = math.ceil(count / _COLUMNS)
        self._columns = [(n, min(n + self._width, count) - 1) for n in range(0, count, self._width)]
        comparable = _comparable(contents)
        self._left_out = len(contents.attempts) - len(comparable)
        played = defaultdict[tuple[str, str], list[Attempt]](list)
        for one in comparable:
            played[one.task_id, one.split].append(one)
        for task in contents.summary.set_aside:
            if (task, "eval") not in played:
                played.setdefault((task, "train"), [])
        self._rows = [self._row(*key, played[key]) for key in sorted(played)]
        means = [cell[2] for row in self._rows for cell in row.cells.values()]
        self._reward_range = min(means, default=0), max(means, default=1)

    def page(self, query: Mapping[str, str]) -> Page:
        """The rows whose id or instruction holds the text `q`."""
        text = query.get("q", "").casefold()
        rows = [
            row
            for row in self._rows
            if query.get("split") in (None, row.split)
            and (text in row.task.casefold() or text in row.instruction.casefold())
        ]
        components = [*self._contents.summary.scores][:_MAX_COMPONENTS]
        orders = _ORDERS | {f"scores.{name}": _by_component(name) for name in components}
        return one_page(sorted_by(rows, orders, query.get("sort", "task")), query) | {
            "columns": self._columns,
            "components": components,
            "reward_range": self._reward_range,
            "left_out": self._left_out,
        }

    def _row(self, task: str, split: str, attempts: Sequence[Attempt]) -> _Row:
        contents = self._contents
        row = _Row(task, split, contents.instructions.get(task, ""))
        row.set_aside = contents.summary.set_aside.get(task, "")
        row.faults = sum(one.outcome == "fault" for one in attempts)
        scored = [one for one in attempts if one.reward is not None]
        if not scored:
            return row
        rewards = defaultdict[int, list[float]](list)
        for one in scored:
            rewards[(one.version or 0) // self._width].append(one.reward or 0)
        row.cells = {column: self._cell(own) for column, own in rewards.items()}
        row.wins, row.scored, row.reward = self._cell([one.reward or 0 for one in scored])
        row.steps = sum(one.steps for one in scored)
        if contents.summary.scores:
            row.scores = mean_components(Counter(one.scores for one in scored))
        if len(row.cells) > 1:
            first = self._measure(row.cells[min(row.cells)])
            row.change = self._measure(row.cells[max(row.cells)]) - first
        return row

    def _cell(self, rewards: Sequence[float]) -> _Cell:
        success_at = self._contents.summary.success_at
        wins = sum(reward >= success_at for reward in rewards)
        return wins, len(rewards), sum(reward / UNIT for reward in rewards) / len(rewards) * UNIT

    def _measure(self, cell: _Cell) -> float:
        wins, scored, reward = cell
        return reward if self._contents.measure == "reward" else wins / scored


def _by_component(name: str) -> Callable[[_Row], float | None]:
    return lambda row: row.scores.get(name)


def _comparable(contents: Contents) -> list[Attempt]:
    """Training attempts with the present settings, and those of the latest kind of evaluation."""
    since = settings_since(contents.settings)
    # An evaluation group's id ends with its fingerprint.
    exam = f"-{contents.exam}" if contents.exam else ""
    return [
        one
        for one in contents.attempts
        if (one.group_id.endswith(exam) if one.split == "eval" else one.started_at >= since)
    ]
