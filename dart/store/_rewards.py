"""Sums over rewards, and the mean reward and components of a whole run."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, case, func

from dart._support.means import UNIT, Mean, Rewards, component_means, episode_mean, weighted_mean
from dart.store._rows import RunRows
from dart.store._statements import using
from dart.store._tables import episodes, groups, tasks

_reward = episodes.c.reward
TOTAL = func.sum(_reward / UNIT)
NOT_BINARY = func.count(case(((_reward != 0) & (_reward != 1), 1)))
REWARD_COLUMNS = (func.count(_reward), TOTAL, func.min(_reward), func.max(_reward), NOT_BINARY)
"""What `to_rewards` takes."""
HAS_COMPONENTS = episodes.c.scores.is_not(None)

decode_components = msgspec.json.Decoder(dict[str, float]).decode


class _Varying(Struct):
    """A task, as far as it says whether its groups are instances of their own."""

    varies: bool = False


def mean_of(total: float, count: int) -> float:
    """The mean of rewards whose `TOTAL` is known."""
    return float(total) / int(count) * UNIT


def to_rewards(count: int, total: float, lowest: float, highest: float, others: int) -> Rewards:
    """Read the `REWARD_COLUMNS` of one or more scored episodes."""
    mean = min(max(mean_of(total, count), lowest), highest)  # rounding may leave that range
    return Rewards(count, mean, lowest, highest, are_binary=not others)


def has_components(db: Connection, rows: RunRows) -> bool:
    """Whether any episode has a component."""
    query = using(rows.select(episodes, episodes.c.scores), episodes, "scores")
    return db.scalar(query.where(HAS_COMPONENTS).limit(1)) is not None


def read_components(db: Connection, rows: RunRows) -> dict[str, float]:
    """Each component's mean, over the run's episodes that have it."""
    query = using(rows.select(episodes, episodes.c.scores), episodes, "scores")
    texts = db.scalars(query.where(HAS_COMPONENTS))
    return component_means((decode_components(text), 1) for text in texts)


def read_mean_reward(db: Connection, rows: RunRows) -> Mean:
    """The mean of all scored episodes, of which there must be one.

    An instance is a seed of a task that varies, or else the task with all its groups.
    """
    query = rows.select(episodes, episodes.c.group_id, *REWARD_COLUMNS)
    each = query.where(episodes.c.outcome == "scored").group_by(episodes.c.group_id).subquery()
    listing = rows.select(groups, groups.c.task_id, groups.c.seed, *list(each.c)[1:])
    varying = _varying_tasks(db, rows)
    instances = defaultdict[Any, list[Rewards]](list)
    for task_id, seed, *sums in db.execute(listing.join(each, each.c.group_id == groups.c.id)):
        instances[task_id, seed if task_id in varying else None].append(to_rewards(*sums))
    return episode_mean([*map(_merged, instances.values())])


def _varying_tasks(db: Connection, rows: RunRows) -> set[str]:
    decode = msgspec.json.Decoder(_Varying).decode
    listed = db.execute(rows.select(tasks, tasks.c.id, tasks.c.body))
    return {task_id for task_id, body in listed if decode(body).varies}


def _merged(parts: Sequence[Rewards]) -> Rewards:
    if len(parts) == 1:
        return parts[0]
    counts, means, lowest, highest, are_binary = zip(*parts, strict=True)
    mean = weighted_mean(means, counts)
    return Rewards(sum(counts), mean, min(lowest), max(highest), all(are_binary))
