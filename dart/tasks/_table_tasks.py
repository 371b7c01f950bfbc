"""The rows of a table as tasks, each with an id that outlasts a change of order."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from dart.config import Config, ConfigError, load_code, place_of
from dart.records import Split, Task
from dart.tasks._table import Row, RowCheck, checked_rows, read_table
from dart.tasks._values import plain_row

_MAX_ID = 200


def table_tasks(
    config: Config, tell: Callable[[str], None], check: RowCheck | None = None
) -> list[Task]:
    """Read the config's task tables. `tell` hears of what was left out."""
    file = config.tasks.file
    sources: dict[Split, list[Row]] = {
        "train": read_table(file, tell, check) if file else _generated(config, check)
    }
    if config.eval.file:
        sources["eval"] = read_table(config.eval.file, tell, check)
    rows: dict[str, Row] = {}
    splits: dict[str, dict[Split, None]] = {}
    repeats = 0
    for split, listed in sources.items():
        for row in listed:
            digest = _digest(row)
            rows[digest] = row
            if split in splits.setdefault(digest, {}):
                repeats += 1
            splits[digest][split] = None
    if repeats:
        tell(f"Rows that repeat an earlier one in full are played as that one: {repeats}.")
    uses = Counter(map(_own_id, rows.values()))

    def id_of(digest: str, own: str) -> str:
        return own if own and uses[own] == 1 else _long_id(own, digest)

    return [
        Task(id_of(digest, _own_id(row)), row, splits=tuple(splits[digest]))
        for digest, row in rows.items()
    ]


def possible_ids(row: Row) -> set[str]:
    """The ids that a row may have in any run. Which it gets depends on the other rows."""
    own = _own_id(row)
    return {own, _long_id(own, _digest(row))} - {""}


def _digest(row: Row) -> str:
    return hashlib.sha256(msgspec.json.encode(row, order="sorted")).hexdigest()


def _long_id(own: str, digest: str) -> str:
    return f"{own or 'row'}-{digest[:12]}"


def _own_id(row: Row) -> str:
    given = row.get("id")
    text = str(given).strip() if isinstance(given, str | int) else ""
    return text if text.isprintable() and len(text) <= _MAX_ID else ""


def _generated(config: Config, check: RowCheck | None) -> list[Row]:
    place = place_of(config, "tasks.generator")
    given = load_code(config, "tasks.generator")()
    if not isinstance(given, Iterable):
        raise ConfigError(f"{place} gave a {type(given).__name__}. Return or yield dicts.")
    numbered: Iterable[tuple[int, Any]] = enumerate(given, 1)
    placed = ((f"{place}: row {number}", plain_row(row)) for number, row in numbered)
    return checked_rows(place, placed, check)
