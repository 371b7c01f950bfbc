"""Gathers the warm-up's demonstrations from its files, folders, generator and solver."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from dart._support.blame import raised_by
from dart._support.runtime import runtime
from dart.config import Config, ConfigError, load_code, needs_of, place_of
from dart.config._teaching import SOLUTIONS
from dart.learn._demonstrations import Demonstration
from dart.learn.warmup._chats import SHAPE, take_chat
from dart.learn.warmup._collection import Collected
from dart.learn.warmup._episodes import take_attempt, take_if_success, take_run, take_trajectories
from dart.records import Episode
from dart.store import RunFolder
from dart.store.trajectories import find_folders
from dart.tasks import TaskSplit, placed_rows
from dart.tasks._table_tasks import possible_ids

Solve = Callable[[], Awaitable[list[Episode]]]
"""Has `warmup.solver` play its episodes."""

_ROWS_AT_ONCE = 50
"""Read in one go on a thread, which a stop has to wait for."""


def require_sources(config: Config) -> None:
    """Refuse a source that is missing, before anything starts. A finished warm-up needs none."""
    assert config.warmup is not None
    for path in config.warmup.data:
        if not path.exists():
            place = place_of(config, "warmup.data")
            raise ConfigError(f"{place} names {path}, which does not exist. Correct it.")
    if config.warmup.generator:
        load_code(config, "warmup.generator")
    if config.warmup.solver not in ("", SOLUTIONS):
        load_code(config, "warmup.solver")


async def gather_demonstrations(
    config: Config, tasks: TaskSplit, folder: RunFolder, solve: Solve, log: FilteringBoundLogger
) -> list[Demonstration]:
    """Read every source, and tell the user what each gave."""
    sources = await read_sources(config, tasks, folder, solve)
    for source in sources:
        write = log.warning if source.problems else log.info
        write("demonstrations", problems=source.problems, message=source.describe())
    return [one for source in sources for one in source.demonstrations]


async def read_sources(
    config: Config, tasks: TaskSplit, folder: RunFolder, solve: Solve
) -> list[Collected]:
    """Read every source, and copy the images to `folder`. One that gives nothing is refused."""
    assert config.warmup is not None
    readers: dict[str, Callable[[Collected], Awaitable[None]]] = {
        str(path): partial(_take_path, path) for path in config.warmup.data
    }
    if config.warmup.generator:
        readers[config.warmup.generator] = _take_generated
    if config.warmup.solver:
        readers[config.warmup.solver] = partial(_take_solved, solve)

    held_out = _held_out_ids(config, tasks)
    sources = []
    for name, take in readers.items():
        source = Collected(name, config, folder, held_out)
        await take(source)
        if not source.demonstrations:
            raise ConfigError(
                f"{name}: gave the warm-up nothing to learn. Correct it, or take it out of "
                f"[warmup].{source.describe_losses()}"
            )
        sources.append(source)
    return sources


def _held_out_ids(config: Config, tasks: TaskSplit) -> set[str]:
    """What this run, or an earlier one, may call the tasks that this run only evaluates on."""
    trained = {task.id for task in tasks.train}
    held_out = [task for task in tasks.eval if task.id not in trained]
    ids = {task.id for task in held_out}
    if config.uses_gateway or needs_of(config).task_table:
        ids.update(name for task in held_out for name in possible_ids(task.data))
    return ids - trained


async def _take_path(path: Path, into: Collected) -> None:
    if not await runtime().on_disk(path.is_dir):
        await _take_rows(placed_rows(path, SHAPE), path.parent, into)
    elif RunFolder(path).read_manifest():
        await take_run(path, into)
    elif await runtime().on_disk(partial(find_folders, path)):
        await take_trajectories(path, into)
    else:  # a table's shards
        await _take_rows(placed_rows(path, SHAPE), path, into)


async def _take_generated(into: Collected) -> None:
    config = into.config
    generator = load_code(config, "warmup.generator")
    arguments = [config] if "config" in inspect.signature(generator).parameters else []

    def rows() -> Iterator[tuple[str, object]]:
        try:
            for number, row in enumerate(generator(*arguments), 1):
                yield f"{into.name}: row {number}", row
        except (Exception, SystemExit) as exception:
            raise raised_by("warmup.generator", generator, exception) from exception

    await _take_rows(rows(), config.origin.file.parent if config.origin.file else Path(), into)


async def _take_solved(solve: Solve, into: Collected) -> None:
    for episode in await solve():
        take_if_success(episode, f"{into.name} on {episode.task_id}", into)


async def _take_rows(rows: Iterable[tuple[str, object]], folder: Path, into: Collected) -> None:
    remaining = iter(rows)

    def take_some() -> bool:
        some = list(islice(remaining, _ROWS_AT_ONCE))
        for place, row in some:
            if isinstance(row, Mapping) and "steps" in row and "outcome" in row:
                take_attempt(dict(row), place, into)
            else:
                take_chat(row, place, folder, into)
        return bool(some)

    while await runtime().on_disk(take_some):
        pass
