"""Asks `data.sampler` for the task of each training group, and keeps what it needs to know."""

import random
import reprlib
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import partial
from types import MappingProxyType

from dart._support.seeds import derive_seed
from dart.algorithm import EpisodeResult, SamplerState, frontier, next_unplayed
from dart.algorithm._plugins import Plugin
from dart.algorithm._task_choice import GROUPS_REMEMBERED
from dart.config import Config
from dart.records import Group, Task
from dart.rollout._domains import Domains
from dart.rollout._passes import Pass, TaskList, count_stored_groups

_TRIAL_GROUPS = 30


class TaskSampler:
    """Gives the run's training groups, one at a time."""

    def __init__(self, config: Config, tasks: Sequence[Task]) -> None:
        name = config.data.sampler if tasks else "shuffle"  # an evaluation needs no user's sampler
        self.plugin = Plugin(
            "data.sampler",
            name,
            {"shuffle": next_unplayed, "frontier": partial(frontier, revisit=config.data.revisit)},
            options=config.train.options if config.train else {},
            config_file=config.origin.file,
        )
        self.reads_results = name != "shuffle"
        """Whether `note_result` is of any use. `shuffle` is spared the cost."""
        self._config = config
        self._all_tasks = tasks
        self._playable = TaskList(tasks)
        self._domains = None
        if any(config.data.weights.values()):  # weights of 0 only leave tasks out
            self._domains = Domains(tasks, config.data.weights, config.run.seed)
        self._groups_begun = 0
        self._set_aside: set[str] = set()
        self._results: dict[str, tuple[EpisodeResult, ...]] = {}
        self._stored: dict[int, Counter[str]] = {}
        self._pass: Pass | None = None

    def resume(self, group_ids: Iterable[str]) -> None:
        """Take the training groups of earlier starts as begun."""
        self._stored = count_stored_groups(group_ids)
        self._groups_begun = sum(counts.total() for counts in self._stored.values())

    def note_result(self, task_id: str, result: EpisodeResult) -> None:
        """Remember a task's newest scored training episode, and forget its oldest."""
        remembered = GROUPS_REMEMBERED * self._config.rollout.group_size
        self._results[task_id] = (result, *self._results.get(task_id, ()))[:remembered]

    def leave_out(self, set_aside: Set[str]) -> None:
        """Offer these tasks no more. `set_aside` only grows, until the run is resumed."""
        if len(set_aside) == len(self._set_aside):
            return
        for task_id in set_aside - self._set_aside:
            self._set_aside.add(task_id)
            task = self._playable.find(task_id)
            if task is None:  # it is only evaluated
                continue
            self._playable.discard(task_id)
            if self._domains:
                self._domains.discard(task)
            if self._pass:
                self._pass.discard(task)

    def has_tasks(self) -> bool:
        """Whether any task is not set aside."""
        return bool(self._playable)

    def has_more(self) -> bool:
        """Whether any pass has a group left. It moves on to the first one that has."""
        while self._pass is None or self._pass.is_over():
            number = self._pass.number + 1 if self._pass else 0
            if number >= self._config.rollout.passes:
                return False
            stored = self._stored.pop(number, Counter())
            self._pass = Pass(self._config, self._all_tasks, number, stored)
            for task_id in self._set_aside:
                self._pass.unplayed.discard(task_id)
        return True

    def next_group(self, version: int) -> Group:
        """The next group, once `has_more` is true. The model servers have `version`."""
        current = self._pass
        assert current is not None
        seed = derive_seed("sampler", self._config.run.seed, current.number, current.groups_begun)
        tasks = self._playable
        unplayed = current.unplayed
        if self._domains:
            domain = self._domains.choose(self._groups_begun)
            tasks = self._domains.tasks[domain]
            unplayed = current.least_played(domain, tasks)
        state = SamplerState(
            tasks=tasks,
            unplayed=unplayed,
            results=MappingProxyType(self._results),
            pass_number=current.number,
            version=version,
            rng=random.Random(seed),
            group_size=self._config.rollout.group_size,
            success_at=self._config.rollout.success_at,
            weights=MappingProxyType(self._config.data.weights),
        )
        task = self._require_offered(self.plugin(state), tasks)
        self._groups_begun += 1
        return current.begin_group(task)

    def _require_offered(self, choice: object, offered: TaskList) -> Task:
        expected = "one Task of state.tasks"
        if not isinstance(choice, Task):
            raise self.plugin.wrong(reprlib.repr(choice), expected)
        if choice not in self._playable:
            why = "is set aside" if choice.id in self._set_aside else "is no training task"
            raise self.plugin.wrong(f"the task {choice.id!r}, which {why}", expected)
        if choice != self._playable.find(choice.id):
            raise self.plugin.wrong(f"a changed copy of the task {choice.id!r}", expected)
        if choice not in offered:
            why = "is not of the domain that data.weights chose"
            raise self.plugin.wrong(f"the task {choice.id!r}, which {why}", expected)
        return choice


def try_sampler(config: Config, tasks: Sequence[Task]) -> str:
    """Let the sampler choose among `tasks` with made-up results, and say what it did."""
    sampler = TaskSampler(config, tasks)
    rng = random.Random(0)
    chosen: list[str] = []
    while len(chosen) < _TRIAL_GROUPS and sampler.has_more():
        group = sampler.next_group(version=len(chosen) // 4)
        chosen.append(group.task_id)
        success_rate = (0, 1, 0.5)[len(chosen) % 3]
        for _ in range(group.size):
            failed = rng.random() >= success_rate
            reward = config.rollout.success_at - float(failed)
            steps = rng.randint(1, config.rollout.max_steps)
            sampler.note_result(group.task_id, EpisodeResult(reward, steps, group.id))
        if len(chosen) == _TRIAL_GROUPS // 2:
            sampler.leave_out({group.task_id})
    return f"chose {len(set(chosen))} tasks for {len(chosen)} made-up groups"
