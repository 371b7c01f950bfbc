"""When an episode reached each of its phases."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    # MySQL commits each change by itself, so one that a crash cut off is made again.
    if all(c["name"] != "marks" for c in sa.inspect(op.get_bind()).get_columns("dart_episodes")):
        text = sa.Text().with_variant(LONGTEXT(), "mysql")
        op.add_column("dart_episodes", sa.Column("marks", text))
