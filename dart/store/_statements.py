"""The SQL that runs for every episode or group, built once since building it is slow."""

from functools import cache
from typing import Any

from sqlalchemy import Insert, Select, Table, bindparam, case, func, select, update
from sqlalchemy.dialects import mysql, sqlite

from dart.store._group_states import PENDING, state_in
from dart.store._tables import (
    SAME_GROUP,
    SCORED,
    episodes,
    groups,
    in_run,
    pool,
    runs,
    steps,
    versions,
)

Query = Select[*tuple[Any, ...]]

OWN_SUCCESSES = 8
"""Of each task, the experience pool draws on this many of the newest."""


def using(query: Query, table: Table, index: str) -> Query:
    """Force MySQL to use an index. Its statistics lag, and it would read the whole run."""
    return query.with_hint(table, f"FORCE INDEX ({table.name}_by_{index})", "mysql")


@cache
def insert_new(table: Table, dialect: str) -> Insert:
    """An insert that leaves rows with the same key as they are."""
    if dialect == "mysql":
        # INSERT IGNORE would also swallow errors in the data.
        return mysql.insert(table).on_duplicate_key_update(run_id=table.c.run_id)
    return sqlite.insert(table).on_conflict_do_nothing()


# An update sets the columns that its parameters name.
UPDATE_EPISODE = update(episodes).where(in_run(episodes), episodes.c.id == bindparam("key"))
END_EPISODE = UPDATE_EPISODE.where(episodes.c.outcome == "running")

_count_groups = using(select(func.count()).select_from(groups), groups, "state").where(
    in_run(groups)
)
_training = groups.c.split == "train"
BACKLOG = select(
    select(func.max(versions.c.number)).where(in_run(versions)).scalar_subquery(),
    _count_groups.where(_training, state_in(PENDING)).scalar_subquery(),
    select(runs.c.draining).where(in_run(runs)).scalar_subquery(),
)
OPEN_EVALUATIONS = (
    using(select(groups.c.eval_version), groups, "state")
    .where(in_run(groups), groups.c.split == "eval", groups.c.state == "open")
    .distinct()
)

_is_current = episodes.c.started_at >= bindparam("since")
"""The episode was played with the run's present settings."""
_oldest = func.min(episodes.c.oldest_version)
WAITING = (
    using(using(select(groups.c.id), groups, "state"), episodes, "group")
    .add_columns(func.min(groups.c.task_id), func.count())
    .add_columns(func.min(episodes.c.reward), func.max(episodes.c.reward))
    .add_columns(func.coalesce(_oldest, 0), func.count(case((episodes.c.pruned, 1))))
    .add_columns(func.count(case((~_is_current, 1))))
    .join_from(groups, episodes, SAME_GROUP)
    .where(in_run(groups), _training, groups.c.state == bindparam("state"), SCORED)
    .group_by(groups.c.id)
    .order_by(_oldest, func.min(episodes.c.started_at))
)
SCORED_MEMBERS = (
    using(select(episodes), episodes, "group")
    .where(in_run(episodes), episodes.c.group_id == bindparam("group"), SCORED)
    .order_by(episodes.c.member)
)
STEP_BODIES = (
    select(steps.c.episode_id, steps.c.body)
    .where(in_run(steps), steps.c.episode_id.in_(bindparam("ids", expanding=True)))
    .order_by(steps.c.episode_id, steps.c.number)
)
VERSION = select(versions).where(in_run(versions), versions.c.number == bindparam("number"))
VERSIONS = (
    select(versions)
    .where(in_run(versions), versions.c.number > bindparam("after"))
    .order_by(versions.c.number)
)

_of_task = episodes.c.task_hash == bindparam("task")
_played = (
    select(episodes.c.reward, episodes.c.length)
    .where(in_run(episodes), episodes.c.split == "train", SCORED, _is_current)
    .order_by(episodes.c.started_at.desc())
    .limit(bindparam("count"))
)
RECENT = using(_played, episodes, "time")
RECENT_OF_TASK = using(_played, episodes, "task").where(_of_task)
RESULTS_AFTER = (
    using(select(episodes.c.started_at, episodes.c.id, episodes.c.task_id), episodes, "time")
    .add_columns(episodes.c.reward, episodes.c.length, episodes.c.group_id)
    .where(in_run(episodes), episodes.c.split == "train", SCORED)
    .where(episodes.c.started_at >= bindparam("time"))
    .where((episodes.c.started_at > bindparam("time")) | (episodes.c.id > bindparam("key")))
    .order_by(episodes.c.started_at, episodes.c.id)
    .limit(bindparam("count"))
)
NEWEST_SUCCESSES = (
    using(select(episodes.c.id), episodes, "success")
    .where(in_run(episodes), _of_task, episodes.c.won_at >= bindparam("since"))
    .order_by(episodes.c.won_at.desc())
    .limit(OWN_SUCCESSES)
)
IMPORTED_SUCCESSES = (
    select(pool.c.id)
    .where(in_run(pool), pool.c.task_hash == bindparam("task"))
    .where(pool.c.reward >= bindparam("success_at"))
    .order_by(pool.c.id)
)
