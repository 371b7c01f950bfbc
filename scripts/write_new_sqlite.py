"""Rewrites the statements that make a new SQLite store. Run it after adding a migration."""

from dart.store._migrate import NEW_SQLITE, new_sqlite_statements

NEW_SQLITE.write_text(new_sqlite_statements())
