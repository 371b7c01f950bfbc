"""The schema as queries see it. A change needs a migration, and a new `REVISION`."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    UniqueConstraint,
    bindparam,
    false,
    text,
)
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT
from sqlalchemy.schema import SchemaItem

REVISION = "0004"
VERSION_TABLE = "dart_schema_version"

metadata = MetaData()
_TEXT = Text().with_variant(LONGTEXT(), "mysql")
_BYTES = LargeBinary().with_variant(LONGBLOB(), "mysql")


def _table(name: str, *items: SchemaItem) -> Table:
    """Runs can share a database, with each other and with other programs."""
    return Table(f"dart_{name}", metadata, _key("run_id", String(32)), *items)


def _key(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, primary_key=True, autoincrement=False)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


runs = _table(
    "runs",
    _required("state", String(16)),
    _required("draining", Boolean),
    _required("settings", _TEXT),
    Column("error", _TEXT),
)
tasks = _table(
    "tasks",
    _key("id_hash", String(64)),
    _required("id", _TEXT),
    _required("body", _BYTES),
    _required("tags", _TEXT),
    Column("set_aside", _TEXT),
)
groups = _table(
    "groups",
    _key("id", String(64)),
    _required("split", String(8)),
    _required("task_id", _TEXT),
    _required("seed", BigInteger),
    _required("size", Integer),
    Column("max_steps", Integer),
    Column("eval_version", Integer),
    Column("exam", String(16)),
    _required("state", String(16)),
    Column("trained_version", Integer),
    Column("pool_episode", String(32)),
    Column("advantages", _TEXT),  # as the learner trained with them, by episode and step
    UniqueConstraint("run_id", "split", "state", "id", name="dart_groups_by_state"),
    Index("dart_groups_by_version", "run_id", "eval_version", "id"),
)
episodes = _table(
    "episodes",
    _key("id", String(32)),
    _required("group_id", String(64)),
    _required("member", Integer),
    _required("split", String(8)),
    _required("task_id", _TEXT),
    _required("seed", BigInteger),
    _required("task_hash", String(64)),
    _required("instruction", _TEXT),
    _required("outcome", String(16)),
    Column("ending", String(16)),
    Column("reward", Double),
    Column("fault", _TEXT),
    Column("oldest_version", Integer),
    _required("length", Integer),
    Column("unused", String(16)),
    _required("started_at", Double),
    Column("ended_at", Double),
    Column("marks", _TEXT),
    Column("won_at", Double),  # the start, if the experience pool could draw on it
    Column("pruned", Boolean, nullable=False, server_default=false()),
    # These three are NULL where the episode's are empty.
    Column("scores", _TEXT),
    Column("step_rewards", _TEXT),
    Column("verdict", _TEXT),
    UniqueConstraint("run_id", "group_id", "id", name="dart_episodes_by_group"),
    UniqueConstraint("run_id", "task_hash", "started_at", "id", name="dart_episodes_by_task"),
    UniqueConstraint("run_id", "started_at", "id", name="dart_episodes_by_time"),
    # It holds all that the summary adds up.
    Index(
        "dart_episodes_by_outcome", "run_id", "outcome", "group_id", "unused", "reward", "length"
    ),
    Index("dart_episodes_by_success", "run_id", "task_hash", "won_at"),
    Index("dart_episodes_by_pruned", "run_id", "pruned"),
    # The components are added up without reading episodes that have none.
    Index(
        "dart_episodes_by_scores",
        "run_id",
        "scores",
        sqlite_where=text("scores IS NOT NULL"),
        mysql_length={"scores": 1},
    ),
)
steps = _table(
    "steps",
    _key("episode_id", String(32)),
    _key("number", Integer),
    _required("policy_version", Integer),
    _required("started_at", Double),
    _required("ended_at", Double),
    _required("body", _BYTES),
)
versions = _table(
    "versions",
    _key("number", Integer),
    _required("name", String(64)),
    _required("started_at", Double),
    _required("ended_at", Double),
    _required("episodes", Integer),
    _required("staleness", Integer),
    _required("metrics", _TEXT),
)
pool = _table(
    "pool",
    _key("id", String(32)),
    _required("task_hash", String(64)),
    _required("source", _TEXT),
    _required("reward", Double),
    _required("samples", _BYTES),
    UniqueConstraint("run_id", "task_hash", "id", name="dart_pool_by_task"),
)
incidents = _table(
    "incidents",
    _key("id", String(32)),
    _required("time", Double),
    _required("source", _TEXT),
    _required("error", _TEXT),
)

SAME_GROUP = (groups.c.run_id == episodes.c.run_id) & (groups.c.id == episodes.c.group_id)
SCORED = episodes.c.reward.is_not(None)
"""Asking for the outcome instead would tempt SQLite to walk through every scored episode."""


def in_run(table: Table) -> ColumnElement[bool]:
    """The condition that a row is of the run that the parameter `run` names."""
    return table.c.run_id == bindparam("run")
