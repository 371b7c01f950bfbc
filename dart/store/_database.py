"""Transactions on SQLite or MySQL, from any event loop."""

import asyncio
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

import anyio
from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, exc

from dart._support.backoff import backoff
from dart._support.retries import note_retry
from dart._support.runtime import runtime
from dart.actors import AsyncioBridge, Fault, open_asyncio_bridge

Result = TypeVar("Result")
Work = Callable[[Connection], Result]

_TRANSACTION_TIMEOUT = 60
_FAILURES_TO_REPORT = 4
_MYSQL_CONNECTIONS = 4
# Too many connections, shutting down, disk full, lock timeout, deadlock, killed, idle, gone.
_MYSQL_PASSING = {1040, 1053, 1114, 1205, 1213, 1927, 4031, 2002, 2003, 2006, 2013}
_MYSQL_ADVICE = {
    1044: "Grant the user access to that database, or correct store.url.",
    1045: "Check the user and password in store.url.",
    1049: "Create it with CREATE DATABASE; dart makes the tables.",
    2003: "Start the server, or correct store.url.",
}


class Database(ABC):
    """Runs transactions, and tries them again while the database is away."""

    patience = 0.0
    """Seconds to keep trying through an outage."""
    on_outage: Callable[[Fault], None] | None = None
    on_recovery: Callable[[], object] | None = None
    """Called when a transaction that `on_outage` heard of has gone through."""

    async def transact(self, work: Work[Result]) -> Result:
        """Run `work` in one transaction.

        It runs again after a commit whose answer was lost, and other transactions may come in
        between. So a repeat of it must not undo what they wrote.
        """
        give_up = anyio.current_time() + self.patience
        delays = backoff(0.25, 4)
        failures = 0
        while True:
            try:
                result = await self._attempt(work)
            except (exc.DBAPIError, sqlite3.Error, OSError) as error:
                fault = self._explain(getattr(error, "orig", error))
            else:
                if self.on_recovery and failures >= _FAILURES_TO_REPORT:
                    self.on_recovery()
                return result
            if not fault.retryable or anyio.current_time() >= give_up:
                raise fault
            note_retry(fault, "store")
            failures += 1
            if self.on_outage and failures == _FAILURES_TO_REPORT:
                self.on_outage(fault)
            await anyio.sleep(next(delays))

    @abstractmethod
    async def _attempt(self, work: Work[Result]) -> Result: ...

    @abstractmethod
    def _explain(self, error: BaseException) -> Fault: ...


@lru_cache(maxsize=4)
def _sqlite_engine(path: Path, frozen: bool) -> Engine:
    """An engine that holds no connection, only compiled statements, which are slow to make."""

    def connect() -> sqlite3.Connection:
        if frozen:
            return _connect_frozen(path)
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            if not runtime().real:
                connection.execute("PRAGMA synchronous = OFF")
            connection.execute("PRAGMA journal_mode = WAL")  # readers never hold up the run
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    url = URL.create("sqlite", database=str(path))
    return create_engine(url, creator=connect, poolclass=NullPool)


def _connect_frozen(path: Path) -> sqlite3.Connection:
    """An ordinary reader has to create files beside the database. No writer may be at work."""
    # `immutable` would overlook the commits that a crash left in the journal.
    has_journal = _inode(f"{path}-wal") is not None
    uri = f"{path.as_uri()}?{'mode=ro&vfs=unix-none' if has_journal else 'immutable=1'}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the journal's index in memory
    connection.execute("PRAGMA temp_store = MEMORY")
    return connection


class _Sqlite(Database):
    def __init__(self, path: Path, *, frozen: bool) -> None:
        self._path = path
        self._frozen = frozen
        self._one_at_a_time = anyio.CapacityLimiter(1)
        self._connection: Connection | None = None
        self._inodes: dict[str, int] = {}
        """Of the files that the connection has open, by their paths."""

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    async def _attempt(self, work: Work[Result]) -> Result:
        def transaction() -> Result:
            if self._connection is None:
                self._connection = _sqlite_engine(self._path, self._frozen).connect()
            connection = self._connection
            with connection.begin():
                # The driver would begin only before a write, and leave reads and DDL outside.
                connection.connection.cursor().execute("BEGIN")
                result = work(connection)
            self._require_same_files()
            return result

        return await runtime().in_database(transaction, self._one_at_a_time)

    def _require_same_files(self) -> None:
        """SQLite goes on writing to a deleted file, and reports every commit as a success."""
        for path in (str(self._path), f"{self._path}-wal"):
            inode = _inode(path)
            if inode and path not in self._inodes:
                self._inodes[path] = inode
            if inode != self._inodes.get(path):
                raise Fault(
                    f"{path} was deleted, moved or replaced while it was in use. "
                    "Restore it, or choose another run.dir.",
                    boundary="store",
                    retryable=False,
                )

    def _explain(self, error: BaseException) -> Fault:
        name = getattr(error, "sqlite_errorname", "")
        passing = name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_FULL"))
        return Fault(f"{self._path}: {error}", boundary="store", retryable=passing)


def _inode(path: str) -> int | None:
    try:
        return os.stat(path).st_ino  # noqa: PTH116 - it runs for every transaction
    except FileNotFoundError:
        return None


class _Mysql(Database):
    def __init__(self, url: str, bridge: AsyncioBridge) -> None:
        from sqlalchemy.ext.asyncio import create_async_engine  # slow, since it loads the ORM

        parts = urlsplit(url)
        address = URL.create(
            "mysql+aiomysql",
            unquote(parts.username or ""),
            unquote(parts.password or ""),
            parts.hostname,
            parts.port or 3306,
            unquote(parts.path[1:]),
        )
        self._name = f"MySQL at {address.host}:{address.port}"
        self._bridge = bridge
        self.engine = create_async_engine(
            address,
            pool_size=_MYSQL_CONNECTIONS,
            pool_recycle=600,
            hide_parameters=True,
            connect_args={"charset": "utf8mb4", "connect_timeout": 10},
        )

    async def _attempt(self, work: Work[Result]) -> Result:
        async def transaction() -> Result:
            with ExitStack() as watchdog:
                async with self.engine.connect() as connection:
                    driver = (await connection.get_raw_connection()).driver_connection
                    watchdog.enter_context(_cut_off_at_deadline(driver))
                    async with connection.begin():
                        return await connection.run_sync(work)

        return await self._bridge.run(transaction, timeout=_TRANSACTION_TIMEOUT)

    def _explain(self, error: BaseException) -> Fault:
        if isinstance(error, OSError) or len(error.args) != 2 or not error.args[0]:
            reason = str(error) or "no answer in time"
            return Fault(f"{self._name}: {reason}", boundary="store")
        code, said = error.args
        message = f"{self._name}: {said}. {_MYSQL_ADVICE.get(code, '')}".strip()
        return Fault(message, boundary="store", retryable=code in _MYSQL_PASSING)


@contextmanager
def _cut_off_at_deadline(connection: Any) -> Iterator[None]:
    """SQLAlchemy shields its rollback from cancellation, so only a dead socket can end that."""
    transport = connection._writer.transport
    timer = asyncio.get_running_loop().call_at(anyio.current_effective_deadline(), transport.abort)
    try:
        yield
    finally:
        timer.cancel()


@asynccontextmanager
async def open_database(
    url: str, sqlite_file: Path, *, frozen: bool = False
) -> AsyncIterator[Database]:
    """MySQL at `url`, or SQLite if that is empty. A `frozen` file is read without any write."""
    if not url:
        sqlite = _Sqlite(sqlite_file, frozen=frozen)
        try:
            yield sqlite
        finally:
            sqlite.close()
        return
    async with open_asyncio_bridge(_MYSQL_CONNECTIONS) as bridge:
        mysql = _Mysql(url, bridge)
        try:
            yield mysql
        finally:
            with anyio.CancelScope(shield=True), suppress(OSError):
                await bridge.run(mysql.engine.dispose, timeout=5)
