"""The stretches of a run between changes of its settings or tasks, which are kept apart."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, case, func

from dart._support.runtime import runtime
from dart.config import Config
from dart.config._fingerprint import changed_conditions, first_conditions, training_conditions
from dart.records import Period, Task
from dart.store._rewards import TOTAL, mean_of
from dart.store._rows import RunRows
from dart.store._statements import using
from dart.store._successes import stored_success_at
from dart.store._tables import SCORED, episodes, tasks

_TASKS = "tasks"


class StoredPeriod(Struct, frozen=True):
    """An entry of `periods` in a run's settings."""

    started_at: float
    changed: list[str]
    conditions: dict[str, str]
    """A hash of each setting, so that no secret is stored."""


def stored_periods(settings: Mapping[str, Any]) -> list[StoredPeriod]:
    """A run's periods, oldest first. Release 0.1.0 stored none."""
    return msgspec.convert(settings.get("periods", []), list[StoredPeriod])


def settings_since(settings: Mapping[str, Any]) -> float:
    """When episodes began to be played as they now are. Another list of tasks does not count."""
    periods = stored_periods(settings)
    return max((one.started_at for one in periods if set(one.changed) - {_TASKS}), default=0)


def continue_periods(
    db: Connection,
    rows: RunRows,
    earlier: Mapping[str, Any],
    config: Config,
    listed: Sequence[Task],
) -> list[StoredPeriod]:
    """The run's periods, with a new one if this start differs from the last that scored."""
    conditions = training_conditions(config)
    evaluation = msgspec.structs.asdict(config.eval)
    conditions[_TASKS] = _tasks_digest((task.id for task in listed), evaluation)
    starts = using(rows.select(episodes, episodes.c.started_at), episodes, "time").where(SCORED)
    last_scored = db.scalar(starts.order_by(episodes.c.started_at.desc()).limit(1))
    if last_scored is None:
        return [StoredPeriod(0, [], conditions)]
    periods = [one for one in stored_periods(earlier) if one.started_at <= last_scored]
    if not periods:  # what the release did not store is taken to be unchanged
        known = first_conditions(earlier, conditions)
        known[_TASKS] = _tasks_digest(db.scalars(rows.select(tasks, tasks.c.id)), earlier["eval"])
        periods = [StoredPeriod(0, [], known)]
    changed = changed_conditions(periods[-1].conditions, conditions)
    if not changed:
        return [*periods[:-1], msgspec.structs.replace(periods[-1], conditions=conditions)]
    started_at = max(runtime().now(), last_scored + 1e-3)  # the clock may have been set back
    return [*periods, StoredPeriod(started_at, changed, conditions)]


def read_periods(db: Connection, rows: RunRows, settings: Mapping[str, Any]) -> list[Period]:
    """Each period's success rate and mean reward, or nothing if the run has only one."""
    stored = stored_periods(settings)
    if len(stored) < 2:
        return []
    won = episodes.c.reward >= stored_success_at(settings)
    totals = rows.select(episodes, func.count(), func.count(case((won, 1))), TOTAL)
    periods = []
    for period, following in zip(stored, [*stored[1:], None], strict=True):
        query = totals.where(SCORED, episodes.c.started_at >= period.started_at)
        if following:
            query = query.where(episodes.c.started_at < following.started_at)
        scored, wins, total = db.execute(query).one()
        rate = wins / scored if scored else None
        mean_reward = mean_of(total, scored) if scored else None
        periods.append(Period(period.started_at, period.changed, scored, rate, mean_reward))
    return periods


def _tasks_digest(ids: Iterable[str], evaluation: Mapping[str, Any]) -> str:
    """Names the tasks and those of them that are held out, in whatever order they are listed."""
    choice = [sorted(ids), float(evaluation["held_out"]), evaluation["split_seed"]]
    return hashlib.sha256(msgspec.json.encode(choice)).hexdigest()[:12]
