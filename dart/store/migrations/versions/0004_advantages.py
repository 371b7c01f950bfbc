"""The advantages with which a group was trained."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.mysql import LONGTEXT

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    # MySQL commits the change by itself, so after a crash it may be there already.
    columns = sa.inspect(op.get_bind()).get_columns("dart_groups")
    if all(column["name"] != "advantages" for column in columns):
        text = sa.Text().with_variant(LONGTEXT(), "mysql")
        op.add_column("dart_groups", sa.Column("advantages", text))
