"""Bringing a database's tables up to date."""

import re
from pathlib import Path

from sqlalchemy import Connection, NullPool, column, create_engine, inspect, select, table, text

from dart.actors import Fault
from dart.config import ConfigError
from dart.store._tables import REVISION, VERSION_TABLE

NEW_SQLITE = Path(__file__).with_name("migrations") / "new_sqlite.sql"
_LOCK = "CONCAT('dart_schema_', CRC32(DATABASE()))"


def is_current(connection: Connection) -> bool:
    return _revision(connection) == REVISION


def migrate(connection: Connection) -> None:
    if is_current(connection):
        return
    if connection.dialect.name != "mysql":
        return _upgrade(connection) if _revision(connection) else _create_sqlite(connection)
    # Reading the revision locked its table, which the holder of the lock below may have to change.
    connection.execute(text("COMMIT"))
    if not connection.scalar(text(f"SELECT GET_LOCK({_LOCK}, 45)")):
        raise Fault("another run is still changing dart's tables. Try again.", boundary="store")
    try:
        _upgrade(connection)
        connection.execute(text("COMMIT"))
    finally:
        connection.execute(text(f"SELECT RELEASE_LOCK({_LOCK})"))


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(select(table(VERSION_TABLE, column("version_num"))))
    if found is not None and not (re.fullmatch(r"\d{4}", found) and found <= REVISION):
        raise ConfigError(
            f"The store has format {found}, and this dart reads up to {REVISION}. Upgrade dart."
        )
    return found


def _create_sqlite(connection: Connection) -> None:
    """The migrations' result, without the third of a second that loading them takes."""
    for statement in NEW_SQLITE.read_text().splitlines():
        connection.exec_driver_sql(statement)


def new_sqlite_statements() -> str:
    """What `NEW_SQLITE` must hold."""
    with create_engine("sqlite://", poolclass=NullPool).begin() as connection:
        _upgrade(connection)
        database = connection.connection.driver_connection
        assert database is not None
        made = [" ".join(statement.split()) for statement in database.iterdump()][1:-1]
    return "\n".join([*made, "ANALYZE sqlite_master;\n"])  # which reads the planner's statistics


def _upgrade(connection: Connection) -> None:
    # Imported here because it is slow to load and seldom needed.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(settings, "head")
