"""Which tasks are trained on, and which are evaluated on."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from dart.config import Config, ConfigError
from dart.records import Task
from dart.tasks._task_list import evaluation_names, training_names


@dataclass(frozen=True)
class TaskSplit:
    """Of the tasks that can run."""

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
    train = evaluated = [task for task in tasks if not task.unsupported]
    if config.eval.file and config.uses_gateway:
        train, evaluated = ([t for t in train if use in t.splits] for use in ("train", "eval"))
    elif config.eval.file:
        evaluated = _named(evaluation_names(config), train)
        if config.tasks.names or config.tasks.file:
            train = _named(training_names(config), train)
        else:
            train = [task for task in train if task not in evaluated]
    elif share := config.eval.held_out:
        ranked = sorted(train, key=lambda task: _rank(config.eval.split_seed, task))
        held = {task.id for task in ranked[: max(round(share * len(ranked)), 1)]}
        train, evaluated = ([t for t in train if (t.id in held) == is_held] for is_held in (0, 1))
    if not (train and evaluated):
        key, use = "file" if config.eval.file else "held_out", "evaluate" if train else "train"
        raise ConfigError(
            f"{config.origin.file}: eval.{key} leaves no task to {use} on. Change it, or add tasks."
        )
    return TaskSplit(train, evaluated)


def _named(names: Sequence[str], tasks: Sequence[Task]) -> list[Task]:
    """OSWorld's ids leave the domain out."""
    ids = {task.id for task in tasks}
    wanted = {name if name in ids else name.rpartition("/")[2] for name in names}
    return [task for task in tasks if task.id in wanted]


def _rank(seed: int, task: Task) -> bytes:
    return hashlib.sha256(f"{seed} {task.id}".encode()).digest()
