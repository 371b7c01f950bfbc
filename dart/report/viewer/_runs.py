"""The runs that the viewer shows: those that it was given, and those in a given folder."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import anyio
import anyio.to_thread
from anyio.abc import TaskGroup

from dart.actors import Signal, describe
from dart.config import ConfigError
from dart.report.viewer._recorded import MAX_DEPTH, Recordings, holds_trajectories
from dart.report.viewer._run import Run
from dart.report.viewer._snapshot import SnapshotCache, make_snapshot
from dart.report.viewer._source import Source, as_utf8
from dart.report.viewer._stored import StoredRun
from dart.store import RunFolder

MAX_RUNS = 24
_MANIFEST = "run.json"
_SECONDS_BETWEEN_LOOKS = 2


class Runs:
    """A run that begins later in one of the folders joins them, and one that is gone leaves."""

    def __init__(self, folders: Sequence[Path], max_pixels: int | None, tasks: TaskGroup) -> None:
        """`tasks` keeps the runs' figures fresh. `max_pixels` is for DART-GUI's trajectories."""
        self.problems: dict[Path, str] = {}
        """Why each run that is left out could not be read."""
        self._given = list(dict.fromkeys(folder.resolve() for folder in folders))
        homes = [folder.parent if _is_run(folder) else folder for folder in self._given]
        self._home = Path(os.path.commonpath(homes))
        """Names are paths from here."""
        self._max_pixels = max_pixels
        self._tasks = tasks
        self._runs: dict[Path, Run] = {}
        self._scopes: dict[Path, anyio.CancelScope] = {}
        self._wanted = Signal()

    def listed(self) -> list[Run]:
        """The runs in the order they were given or found."""
        self._wanted.notify()
        return [*self._runs.values()]

    def named(self, name: str) -> Run | None:
        """The run that addresses call this."""
        return next((run for run in self._runs.values() if run.name == name), None)

    async def open(self) -> None:
        """Read them all. A folder that was named must be readable, and at least one run."""
        found = await anyio.to_thread.run_sync(self._find)
        if len(found) > MAX_RUNS:
            raise ConfigError(
                f"{self._home}: holds {len(found)} runs, and the viewer shows at most {MAX_RUNS}. "
                "Name those that you want, as in: dart view runs/a runs/b"
            )
        if self._max_pixels and all(map(_is_run, found)):
            raise ConfigError("--max-pixels is only for DART-GUI's trajectories. Remove it.")
        for folder in found:
            if folder in self._given:
                await self._add(folder)
            else:
                await self._try_to_add(folder)
        if not self._runs:
            raise ConfigError(*self.problems.values())
        if any(folder not in self._given for folder in found):
            self._tasks.start_soon(self._keep_looking)

    async def _keep_looking(self) -> None:
        while True:
            await self._wanted.subscribe().wait()
            found = await anyio.to_thread.run_sync(self._find)
            self.problems = {path: why for path, why in self.problems.items() if path in found}
            for folder in found:
                if folder not in self._runs and _is_run(folder):
                    await self._try_to_add(folder)
            for folder in self._runs.keys() - {*found, *self._given}:  # deleted or renamed
                if len(self._runs) > 1:
                    del self._runs[folder]
                    self._scopes.pop(folder).cancel()
            await anyio.sleep(_SECONDS_BETWEEN_LOOKS)

    async def _try_to_add(self, folder: Path) -> None:
        try:
            if len(self._runs) >= MAX_RUNS:
                raise ConfigError(f"The viewer shows at most {MAX_RUNS} runs.")
            await self._add(folder)
            self.problems.pop(folder, None)
        except Exception as error:  # noqa: BLE001 - it is shown, and hides no other run
            why = describe(error)["message"]
            self.problems[folder] = as_utf8(f"Left out {self._name(folder)}. {why}")

    async def _add(self, folder: Path) -> None:
        run_folder = RunFolder(folder)
        source: Source
        if run_folder.read_manifest():
            source = StoredRun(run_folder)
        else:
            source = Recordings(folder, self._max_pixels)
        cache = SnapshotCache(source, await make_snapshot(source))
        self._runs[folder] = Run(self._name(folder), source, cache)
        self._scopes[folder] = anyio.CancelScope()
        self._tasks.start_soon(_keep_fresh, cache, self._scopes[folder])

    def _name(self, folder: Path) -> str:
        name = as_utf8(folder.name if folder == self._home else str(folder.relative_to(self._home)))
        while self.named(name):
            name += "+"
        return name

    def _find(self) -> list[Path]:
        """A folder without a run stands for itself, and reading it says what is wrong."""
        found = (one for given in self._given for one in [*_runs_in(given)] or [given])
        return list(dict.fromkeys(found))


async def _keep_fresh(cache: SnapshotCache, scope: anyio.CancelScope) -> None:
    with scope:
        await cache.keep_fresh()


def _is_run(folder: Path) -> bool:
    return os.path.exists(folder / _MANIFEST)  # noqa: PTH110 - this one never raises


def _runs_in(root: Path) -> Iterator[Path]:
    """Each run under `root`, and then `root` itself if it has trajectories outside them."""
    has_trajectories = False
    for name, folders, files in os.walk(root):
        folder = Path(name)
        is_deepest = len(folder.relative_to(root).parts) >= MAX_DEPTH
        if _MANIFEST in files:
            yield folder
        elif holds_trajectories(files):
            has_trajectories = True
        folders[:] = sorted(one for one in folders if not one.startswith("."))
        if _MANIFEST in files or is_deepest:
            folders.clear()
        # A run may be a link to another disk, and the walk follows none.
        yield from (folder / one for one in folders if _is_linked_run(folder / one))
    if has_trajectories:
        yield root


def _is_linked_run(folder: Path) -> bool:
    return folder.is_symlink() and _is_run(folder)
