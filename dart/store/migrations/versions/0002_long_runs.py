"""Each episode's phases, retention, and indexes that keep a long run's queries short."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0002"
down_revision = "0001"

# For each index of a long run: its rows, and how many share its first column, first two and so on.
# SQLite numbers a table's primary key and then its unique constraints.
SHAPES = {
    "groups": {
        "sqlite_autoindex_dart_groups_1": "20000 20000 1",
        "sqlite_autoindex_dart_groups_2": "20000 20000 10000 10 1",
        "dart_groups_by_version": "20000 20000 60 1",
    },
    "episodes": {
        "sqlite_autoindex_dart_episodes_1": "100000 100000 1",
        "sqlite_autoindex_dart_episodes_2": "100000 100000 5 1",
        "sqlite_autoindex_dart_episodes_3": "100000 100000 1000 1 1",
        "sqlite_autoindex_dart_episodes_4": "100000 100000 1 1",
        "dart_episodes_by_outcome": "100000 100000 20000 5 5 3 2",
        "dart_episodes_by_success": "100000 100000 1000 2",
        "dart_episodes_by_pruned": "100000 100000 20000",
    },
    "steps": {"sqlite_autoindex_dart_steps_1": "1000000 1000000 10 1"},
}


def upgrade() -> None:
    # MySQL commits each change by itself, so those made before a crash are skipped.
    add_column(sa.Column("marks", sa.Text().with_variant(LONGTEXT(), "mysql")))
    add_column(sa.Column("won_at", sa.Double))
    add_column(sa.Column("pruned", sa.Boolean, nullable=False, server_default=sa.false()))
    op.execute("UPDATE dart_episodes SET won_at = started_at WHERE split = 'train' AND reward >= 1")
    add_index("episodes", "outcome", "outcome group_id unused reward length")
    add_index("episodes", "success", "task_hash won_at")
    add_index("episodes", "pruned", "pruned")
    add_index("groups", "version", "eval_version id")
    if op.get_bind().dialect.name == "sqlite":
        describe_shapes()


def describe_shapes() -> None:
    """Left to guess, SQLite takes `run_id` to select ten rows, and walks through the whole run."""
    op.execute("ANALYZE sqlite_master")  # this makes the table of statistics, and later reads it
    op.execute("DELETE FROM sqlite_stat1")
    rows = [
        {"table": f"dart_{table}", "index": index, "shape": f"{shape} noskipscan"}
        for table, indexes in SHAPES.items()
        for index, shape in indexes.items()
    ]
    op.get_bind().execute(sa.text("INSERT INTO sqlite_stat1 VALUES (:table, :index, :shape)"), rows)
    op.execute("ANALYZE sqlite_master")


def add_column(column: sa.Column[Any]) -> None:
    present = sa.inspect(op.get_bind()).get_columns("dart_episodes")
    if all(other["name"] != column.name for other in present):
        op.add_column("dart_episodes", column)


def add_index(table: str, by: str, columns: str) -> None:
    name, present = f"dart_{table}_by_{by}", sa.inspect(op.get_bind()).get_indexes(f"dart_{table}")
    if all(other["name"] != name for other in present):
        op.create_index(name, f"dart_{table}", ["run_id", *columns.split()])
