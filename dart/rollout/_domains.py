"""Shares the training groups among the domains, as `data.weights` says."""

import math
import random
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate

from dart._support.seeds import derive_seed
from dart.records import Task
from dart.rollout._passes import TaskList

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


class Domains:
    """The tasks of each domain, and whose turn it is. A domain that has no weight gets 1."""

    def __init__(self, tasks: Sequence[Task], weights: Mapping[str, float], seed: int) -> None:
        by_domain: dict[str, list[Task]] = defaultdict(list)
        for task in tasks:
            by_domain[task.domain].append(task)
        self.tasks = {domain: TaskList(listed) for domain, listed in by_domain.items()}
        """The tasks that are not set aside. A domain that has none left is taken out."""
        self._weights = weights
        self._start = random.Random(derive_seed("domains", seed)).random()
        self._share_out()

    def choose(self, group_number: int) -> str:
        """The domain of the run's group with this number.

        Multiples of the golden ratio spread evenly, so any stretch of the run is within a few
        groups of the weights. Random draws would stray further, and a rota would need a state.
        """
        point = (self._start + group_number * _GOLDEN_RATIO) % 1
        index = bisect_right(self._bounds, point * self._bounds[-1], hi=len(self._bounds) - 1)
        return self._names[index]

    def discard(self, task: Task) -> None:
        """Take a task out. If it was its domain's last, the other domains share those groups."""
        self.tasks[task.domain].discard(task.id)
        if not self.tasks[task.domain]:
            del self.tasks[task.domain]
            self._share_out()

    def _share_out(self) -> None:
        self._names = sorted(self.tasks)
        self._bounds = list(accumulate(self._weights.get(name, 1) for name in self._names))
