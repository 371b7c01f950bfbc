"""Checks `data.weights` against the tasks, and leaves out the domains whose weight is 0."""

from collections.abc import Sequence

from dart.config import Config, ConfigError, place_of, suggest
from dart.records import Task


def weighted_tasks(config: Config, train: Sequence[Task], every: Sequence[Task]) -> Sequence[Task]:
    """Those of `train` whose domain has a weight above 0. `every` has all of the run's tasks."""
    weights = config.data.weights
    if not weights:
        return train
    place = place_of(config, "data.weights")
    known = {task.domain for task in every}
    trained = {task.domain for task in train}
    if known == {""}:
        raise ConfigError(f"{place} is set, and no task has a domain. Remove it.")
    for domain, weight in weights.items():
        if domain not in known:
            advice = suggest(domain, known - {""})
            raise ConfigError(f"{place} names {domain!r}, which is no task's domain. {advice}")
        if weight and domain not in trained:
            raise ConfigError(
                f"{place} names {domain!r}, whose tasks cannot run or are only evaluated. "
                "Remove it."
            )
    kept = [task for task in train if weights.get(task.domain, 1)]
    if not kept:
        raise ConfigError(f"{place} leaves no task to train on. Give a domain a weight above 0.")
    return kept
