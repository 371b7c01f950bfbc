"""The first tables. MySQL commits each one alone, so a cut-off run must be able to repeat this."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT

revision = "0001"
down_revision = None

TEXT = sa.Text().with_variant(LONGTEXT(), "mysql")
BYTES = sa.LargeBinary().with_variant(LONGBLOB(), "mysql")
ID, LONG_ID, WORD = sa.String(32), sa.String(64), sa.String(16)


def create(
    table: str, *indexes: sa.UniqueConstraint, key: str = "", null: str = "", **columns: Any
) -> None:
    op.create_table(
        f"dart_{table}",
        *(
            sa.Column(column, kind, nullable=column in null.split(), autoincrement=False)
            for column, kind in {"run_id": ID, **columns}.items()
        ),
        sa.PrimaryKeyConstraint("run_id", *key.split()),
        *indexes,
        if_not_exists=True,
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_bin",
    )


def upgrade() -> None:
    create("runs", null="error", state=WORD, draining=sa.Boolean, settings=TEXT, error=TEXT)
    create(
        "tasks",
        key="id_hash",
        null="set_aside",
        id_hash=LONG_ID,
        id=TEXT,
        body=BYTES,
        tags=TEXT,
        set_aside=TEXT,
    )
    create(
        "groups",
        sa.UniqueConstraint("run_id", "split", "state", "id", name="dart_groups_by_state"),
        key="id",
        null="max_steps eval_version exam trained_version pool_episode",
        id=LONG_ID,
        split=sa.String(8),
        task_id=TEXT,
        seed=sa.BigInteger,
        size=sa.Integer,
        max_steps=sa.Integer,
        eval_version=sa.Integer,
        exam=WORD,
        state=WORD,
        trained_version=sa.Integer,
        pool_episode=ID,
    )
    create(
        "episodes",
        sa.UniqueConstraint("run_id", "group_id", "id", name="dart_episodes_by_group"),
        sa.UniqueConstraint(
            "run_id", "task_hash", "started_at", "id", name="dart_episodes_by_task"
        ),
        sa.UniqueConstraint("run_id", "started_at", "id", name="dart_episodes_by_time"),
        key="id",
        null="ending reward fault oldest_version unused ended_at",
        id=ID,
        group_id=LONG_ID,
        member=sa.Integer,
        split=sa.String(8),
        task_id=TEXT,
        seed=sa.BigInteger,
        task_hash=LONG_ID,
        instruction=TEXT,
        outcome=WORD,
        ending=WORD,
        reward=sa.Double,
        fault=TEXT,
        oldest_version=sa.Integer,
        length=sa.Integer,
        unused=WORD,
        started_at=sa.Double,
        ended_at=sa.Double,
    )
    create(
        "steps",
        key="episode_id number",
        episode_id=ID,
        number=sa.Integer,
        policy_version=sa.Integer,
        started_at=sa.Double,
        ended_at=sa.Double,
        body=BYTES,
    )
    create(
        "versions",
        key="number",
        number=sa.Integer,
        name=LONG_ID,
        started_at=sa.Double,
        ended_at=sa.Double,
        episodes=sa.Integer,
        staleness=sa.Integer,
        metrics=TEXT,
    )
    create(
        "pool",
        sa.UniqueConstraint("run_id", "task_hash", "id", name="dart_pool_by_task"),
        key="id",
        id=ID,
        task_hash=LONG_ID,
        source=TEXT,
        reward=sa.Double,
        samples=BYTES,
    )
    create("incidents", key="id", id=ID, time=sa.Double, source=TEXT, error=TEXT)
