"""A reward's components, the rewards of steps, and the judge's verdict."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0003"
down_revision = "0002"

_INDEX = "dart_episodes_by_scores"


def upgrade() -> None:
    # MySQL commits each change by itself, so those made before a crash are skipped.
    inspector = sa.inspect(op.get_bind())
    columns = {column["name"] for column in inspector.get_columns("dart_episodes")}
    for name in ("scores", "step_rewards", "verdict"):
        if name not in columns:
            text = sa.Text().with_variant(LONGTEXT(), "mysql")
            op.add_column("dart_episodes", sa.Column(name, text))
    if all(index["name"] != _INDEX for index in inspector.get_indexes("dart_episodes")):
        op.create_index(
            _INDEX,
            "dart_episodes",
            ["run_id", "scores"],
            sqlite_where=sa.text("scores IS NOT NULL"),
            mysql_length={"scores": 1},
        )
    if op.get_bind().dialect.name == "sqlite":
        # Without its shape, SQLite would take this index for the best way to any episode.
        op.execute(f"DELETE FROM sqlite_stat1 WHERE idx = '{_INDEX}'")
        shape = "100000 100000 100 noskipscan"
        op.execute(f"INSERT INTO sqlite_stat1 VALUES ('dart_episodes', '{_INDEX}', '{shape}')")
        op.execute("ANALYZE sqlite_master")
