"""The passes over the training tasks, and the ids and seeds of their groups.

A pass has as many groups as there are tasks. A group's id names its pass and its task, so the
stored ids are all that a resumed run needs in order to lose and repeat nothing.
"""

import hashlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import overload

from dart._support.seeds import derive_seed
from dart.algorithm import pass_order
from dart.config import Config
from dart.records import Group, Task


class TaskList(Sequence[Task]):
    """Tasks in a fixed order, which a sampler can only read. Taking one out copies nothing."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = list(tasks)
        self._rank = {task.id: rank for rank, task in enumerate(self._tasks)}

    def __len__(self) -> int:
        return len(self._tasks)

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def __contains__(self, task: object) -> bool:
        return isinstance(task, Task) and task.id in self._rank

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        return self._tasks[index]

    def find(self, task_id: str) -> Task | None:
        """The task with this id, if it is in."""
        return self._tasks[self._index(task_id)] if task_id in self._rank else None

    def discard(self, task_id: str) -> None:
        """Take a task out, if it is in."""
        if task_id in self._rank:
            del self._tasks[self._index(task_id)]
            del self._rank[task_id]

    def _index(self, task_id: str) -> int:
        return bisect_left(self._tasks, self._rank[task_id], key=lambda task: self._rank[task.id])


class Pass:
    """One pass: the groups that it has begun, and the tasks that it has not played."""

    def __init__(
        self, config: Config, tasks: Sequence[Task], number: int, stored: Counter[str]
    ) -> None:
        """`stored` is this pass's part of `count_stored_groups`."""
        self.number = number
        self.groups_begun = 0
        self._config = config
        self._turns = Counter[str]()
        """How many groups each task has had, by its id."""
        if stored:
            self._turns = +Counter({task.id: stored[_task_key(task)] for task in tasks})
            self.groups_begun = self._turns.total()
        order = pass_order(tasks, config.run.seed, number)
        self.unplayed = TaskList(task for task in order if task.id not in self._turns)
        self._least_played: dict[str, TaskList] = {}
        """By domain, the tasks that have had the fewest groups. Only `data.weights` needs it."""

    def least_played(self, domain: str, tasks: Sequence[Task]) -> TaskList:
        """Those of a domain's `tasks` that have had the fewest groups in this pass, shuffled.

        A domain with a large weight goes through its tasks several times in one pass.
        """
        if not self._least_played.get(domain):
            fewest = min(self._turns[task.id] for task in tasks)
            waiting = [task for task in tasks if self._turns[task.id] == fewest]
            # A task's place depends on no other task, so a resume finds the same order.
            labels = ("order", self._config.run.seed, self.number, fewest)
            waiting.sort(key=lambda task: derive_seed(*labels, task.id))
            self._least_played[domain] = TaskList(waiting)
        return self._least_played[domain]

    def discard(self, task: Task) -> None:
        """Take a task out of those that wait for their turn."""
        self.unplayed.discard(task.id)
        if task.domain in self._least_played:
            self._least_played[task.domain].discard(task.id)

    def is_over(self) -> bool:
        """A repeat takes the place of an unplayed task. One that is set aside leaves no place."""
        repeats = self.groups_begun - len(self._turns)
        return repeats >= len(self.unplayed)

    def begin_group(self, task: Task) -> Group:
        """The task's next group in this pass. Its seed is even, since evaluations have the odd."""
        turn = self._turns[task.id]
        self._turns[task.id] += 1
        self.groups_begun += 1
        self.discard(task)
        group_id = f"train-{self.number}-{_task_key(task)}"
        labels: list[str | int] = ["train", self._config.run.seed, self.number, task.id]
        if turn:
            group_id += f"-{turn}"
            labels = ["repeat", turn, *labels]
        return Group(
            id=group_id,
            split="train",
            task_id=task.id,
            seed=derive_seed(*labels) & ~1,
            size=self._config.rollout.group_size,
        )


def count_stored_groups(group_ids: Iterable[str]) -> dict[int, Counter[str]]:
    """For each pass, how many of these training groups each task has, by the task's key."""
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for group_id in group_ids:
        _, number, task_key, *_ = group_id.split("-")
        counts[int(number)][task_key] += 1
    return counts


def _task_key(task: Task) -> str:
    return hashlib.sha256(task.id.encode()).hexdigest()[:16]
