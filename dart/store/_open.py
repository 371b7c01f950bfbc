"""Opening a run's folder together with its database."""

import os
import sqlite3
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace
from sqlalchemy import text

from dart._support.files import has_room
from dart._support.runtime import runtime
from dart.actors import Fault, describe
from dart.config import Config, ConfigError, public_settings, recover_store_url, without_password
from dart.config._fingerprint import eval_baseline, unstored_digests
from dart.records import Task
from dart.store._blob_pins import track_pins
from dart.store._database import open_database
from dart.store._folder import Manifest, RunFolder
from dart.store._migrate import is_current, migrate
from dart.store._periods import continue_periods
from dart.store._reader import Reader
from dart.store._resume import check_resumable, refuse_redefined_tasks
from dart.store._rows import RunRows
from dart.store._store import Store
from dart.store._successes import SUCCESS_AT_IS_SET, is_success_at_set
from dart.store._tables import runs


@asynccontextmanager
async def open_for_run(
    config: Config,
    on_outage: Callable[[Fault], None] | None = None,
    tasks: Sequence[Task] = (),
    on_recovery: Callable[[], object] | None = None,
) -> AsyncIterator[tuple[Store, Reader]]:
    """Lock the folder, and start or resume the run of `tasks` in it."""
    folder = RunFolder(config.run.dir)
    with folder.lock(), track_pins(folder.path) if config.store.keep_gib else nullcontext():
        stored = folder.read_manifest()
        if stored is None:
            _require_no_results(folder)
        written = config.origin.store_url if config.store.url else ""
        manifest = Manifest(
            id=stored.id if stored else runtime().new_id(),
            model=config.policy.model,
            store_url=without_password(written or config.store.url),
            config_files=_ways_to(config.origin.file, folder),
            starts=stored.starts + 1 if stored else 1,
        )
        resuming = stored if stored and stored.store_ready else None
        if resuming is None:
            folder.write_manifest(manifest)
        elif not (config.store.url or folder.database.exists()):
            raise _not_in_this_store(folder, resuming)
        try:
            async with open_database(config.store.url, folder.database) as database:
                await database.transact(migrate)
                store = Store(database, folder, manifest.id)
                reader = Reader(database, folder, manifest)
                earlier = await reader.settings()
                settings = public_settings(config)
                settings["digests"] = unstored_digests(config)
                settings["starts"] = manifest.starts
                settings[SUCCESS_AT_IS_SET] = is_success_at_set(config)
                if resuming and not earlier:
                    raise _not_in_this_store(folder, resuming)
                check_resumable(folder, earlier, settings, *await reader.extent())
                refuse_redefined_tasks(folder, await reader.redefined_tasks(tasks, folder.path))
                periods = partial(
                    continue_periods,
                    rows=RunRows(manifest.id),
                    earlier=earlier,
                    config=config,
                    listed=tasks,
                )
                settings["periods"] = msgspec.to_builtins(await database.transact(periods))
                settings["eval_baseline"] = eval_baseline(earlier)
                if resuming:  # first, so that the folder's count is never behind the store's
                    folder.write_manifest(replace(resuming, starts=manifest.starts))
                await store.begin(settings)
                manifest.store_ready = True
                resuming = None
                folder.write_manifest(manifest)
                database.patience = config.run.outage_timeout
                database.on_outage = on_outage
                database.on_recovery = on_recovery
                yield store, reader
        except Exception as error:
            if resuming is None:  # a refused resume leaves the run as it was
                manifest.error = describe(error)
                with suppress(OSError):
                    folder.write_manifest(manifest)
            raise


@asynccontextmanager
async def open_for_reading(path: Path, store_url: str = "") -> AsyncIterator[Reader]:
    """`store_url` is for a caller that has the run's config, and so its password."""
    folder = RunFolder(path)
    if (manifest := folder.read_manifest()) is None:
        raise ConfigError(f"{path}: holds no run. Give the folder that run.dir names.")
    if not manifest.store_ready:
        yield Reader(None, folder, manifest)
        return
    if not (manifest.store_url or folder.database.exists()):
        raise _not_in_this_store(folder, manifest)
    candidates = (folder.path / name for name in manifest.config_files)
    config_file = next((file for file in candidates if file.is_file()), None)
    url = manifest.store_url and (store_url or recover_store_url(manifest.store_url, config_file))
    frozen = not url and not folder.is_live() and not has_room(folder.path)
    async with AsyncExitStack() as stack:
        if frozen:
            stack.enter_context(folder.keep_runs_out())
        opening = open_database(url, folder.database, frozen=frozen)
        database = await stack.enter_async_context(opening)
        if folder.is_live() and not await database.transact(is_current):
            raise ConfigError(f"{path}: an older dart is running here. Use that, or stop it first.")
        await database.transact(migrate)
        reader = Reader(database, folder, manifest)
        if not await reader.settings():
            raise _not_in_this_store(folder, manifest)
        yield reader


async def check_database(config: Config) -> str:
    if not config.store.url:
        return f"SQLite in {RunFolder(config.run.dir).database}"
    async with open_database(config.store.url, Path()) as database:
        await database.transact(migrate)
        version = await database.transact(lambda db: db.scalar(text("SELECT VERSION()")))
    return f"MySQL {version} has dart's tables"


def _require_no_results(folder: RunFolder) -> None:
    """Refuse to begin a run where one has lost its manifest, since it would be overwritten."""
    found = next(folder.path.glob("checkpoints/v*"), None)
    if found is None and _holds_a_run(folder.database):
        found = folder.database
    if found:
        raise ConfigError(
            f"{folder.path / 'run.json'}: is missing, and {found} is from an earlier run. "
            "Restore that run.json, or choose another run.dir."
        )


def _holds_a_run(database: Path) -> bool:
    if not database.exists():
        return False
    # A file that is no database of dart's is reported when it is opened.
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as connection:
        return connection.execute(f"SELECT 1 FROM {runs.name}").fetchone() is not None
    return False


def _ways_to(file: Path | None, folder: RunFolder) -> list[str]:
    return [os.path.relpath(file, folder.path), str(file)] if file else []


def _not_in_this_store(folder: RunFolder, manifest: Manifest) -> ConfigError:
    return ConfigError(
        f"{folder.path}: this run's episodes were stored in {manifest.store_url or folder.database}"
        ", and are not found. Restore that store and store.url, or choose another run.dir."
    )
