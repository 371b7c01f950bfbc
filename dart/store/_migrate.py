"""Bringing a database's tables up to date."""

import re
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table, text

from dart.actors import Fault
from dart.config import ConfigError
from dart.store._tables import REVISION, VERSION_TABLE

_LOCK = "CONCAT('dart_schema_', CRC32(DATABASE()))"


def is_current(connection: Connection) -> bool:
    return _revision(connection) == REVISION


def migrate(connection: Connection) -> None:
    if is_current(connection):
        return
    if connection.dialect.name != "mysql":
        return _upgrade(connection)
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


def _upgrade(connection: Connection) -> None:
    # Imported here because it is slow to load and seldom needed.
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    command.upgrade(settings, "head")
