"""Which tasks are trained on, and which are evaluated on."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dart.config import Config, ConfigError, needs_of
from dart.records import Task
from dart.tasks._task_list import evaluation_names, expand_patterns, training_names
from dart.tasks._weights import weighted_tasks


@dataclass(frozen=True)
class TaskSplit:
    """The tasks to train on and those to evaluate on, which may overlap."""

    train: Sequence[Task]
    eval: Sequence[Task]

    def overlap_warning(self, also_trained: Collection[str] = ()) -> str | None:
        """A task that varies with its seed is evaluated on instances that training never sees."""
        trained = {task.id for task in self.train} | set(also_trained)
        if count := sum(task.id in trained and not task.varies for task in self.eval):
            return (
                f"{count} of the {len(self.eval)} evaluation tasks are also training tasks, so the "
                "result does not show what carries over. Set eval.held_out or eval.file."
            )
        return None


def split_tasks(config: Config, tasks: Sequence[Task]) -> TaskSplit:
    """Split the tasks that can run, by `eval.file` or `eval.held_out`, or use all for both."""
    playable = [task for task in tasks if not task.unsupported]
    if config.eval.file and needs_of(config).task_table:
        split = _split_by_table(playable)
    elif config.eval.file:
        split = _split_by_names(config, playable)
    elif config.eval.held_out:
        split = _hold_out(playable, config.eval.held_out, config.eval.split_seed)
    else:
        split = TaskSplit(playable, playable)
    if not (split.train and split.eval):
        key = "eval.file" if config.eval.file else "eval.held_out"
        use = "evaluate" if split.train else "train"
        raise ConfigError(
            f"{config.origin.file}: {key} leaves no task to {use} on. Change it, or add tasks."
        )
    return TaskSplit(weighted_tasks(config, split.train, tasks), split.eval)


def _split_by_table(tasks: Sequence[Task]) -> TaskSplit:
    return TaskSplit(
        train=[task for task in tasks if "train" in task.splits],
        eval=[task for task in tasks if "eval" in task.splits],
    )


def _split_by_names(config: Config, tasks: Sequence[Task]) -> TaskSplit:
    evaluated = _named(evaluation_names(config), tasks)
    if config.tasks.names or config.tasks.file:
        return TaskSplit(_named(training_names(config), tasks), evaluated)
    return TaskSplit([task for task in tasks if task not in evaluated], evaluated)


def _hold_out(tasks: Sequence[Task], share: float, seed: int) -> TaskSplit:
    ranked = sorted(tasks, key=lambda task: _rank(seed, task))
    count = max(round(share * len(ranked)), 1)
    held_out = {task.id for task in ranked[:count]}
    return TaskSplit(
        train=[task for task in tasks if task.id not in held_out],
        eval=[task for task in tasks if task.id in held_out],
    )


def _named(names: Sequence[str], tasks: Sequence[Task]) -> list[Task]:
    """OSWorld's ids leave the domain out."""
    ids = {task.id for task in tasks}
    names = expand_patterns(names, ids)
    wanted = {name if name in ids else name.rpartition("/")[2] for name in names}
    return [task for task in tasks if task.id in wanted]


def _rank(seed: int, task: Task) -> bytes:
    return hashlib.sha256(f"{seed} {task.id}".encode()).digest()
