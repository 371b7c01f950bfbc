"""Alembic's entry point. `dart.store._migrate` supplies the connection."""

from alembic import context

from dart.store._tables import VERSION_TABLE

context.configure(context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
