"""Which tasks a run has: lists, tables, and their split into training and evaluation."""

from dart.tasks._split import TaskSplit, split_tasks
from dart.tasks._table import BadRow, Row, placed_rows
from dart.tasks._table_tasks import table_tasks
from dart.tasks._task_list import read_task_names, task_source

__all__ = [
    "BadRow",
    "Row",
    "TaskSplit",
    "placed_rows",
    "read_task_names",
    "split_tasks",
    "table_tasks",
    "task_source",
]
