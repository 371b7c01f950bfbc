"""Between records and rows, within one run."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Delete,
    RowMapping,
    Select,
    Table,
    Update,
    delete,
    select,
    update,
)
from sqlalchemy.dialects import mysql, sqlite

from dart.actors import ErrorDict
from dart.records import Episode, Step, Version
from dart.store._tables import episodes, steps, versions

Record = TypeVar("Record")
Query = Select[*tuple[Any, ...]]

_STEP = msgspec.msgpack.Decoder(Step)


def to_record(row: RowMapping, kind: type[Record], **changes: object) -> Record:
    # Column names are of a subclass of str, which msgspec refuses as keys.
    return msgspec.convert({"".join(name): value for name, value in row.items()} | changes, kind)


def task_hash(task_id: str) -> str:
    """A key of fixed length, since an id may have any."""
    return hashlib.sha256(task_id.encode()).hexdigest()


def to_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def error_from_json(text: str | None) -> ErrorDict | None:
    return None if text is None else msgspec.json.decode(text, type=ErrorDict)


class RunRows:
    """Builds statements that touch only one run's rows."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id

    def select(self, table: Table, *columns: Any) -> Query:
        return select(*(columns or [table])).select_from(table).where(self._owns(table))

    def update(self, table: Table, *conditions: ColumnElement[bool]) -> Update:
        return update(table).where(self._owns(table), *conditions)

    def delete(self, table: Table, *conditions: ColumnElement[bool]) -> Delete:
        return delete(table).where(self._owns(table), *conditions)

    def insert_new(
        self, connection: Connection, table: Table, rows: Iterable[Mapping[str, Any]]
    ) -> None:
        """Rows that are there already stay as they are."""
        if connection.dialect.name == "mysql":
            # INSERT IGNORE would also swallow errors in the data.
            statement: Any = mysql.insert(table).on_duplicate_key_update(run_id=table.c.run_id)
        else:
            statement = sqlite.insert(table).on_conflict_do_nothing()
        if owned := [{**row, "run_id": self._run_id} for row in rows]:
            connection.execute(statement, owned)

    def save_episode(self, connection: Connection, episode: Episode) -> None:
        row = msgspec.structs.asdict(episode)
        del row["steps"]
        row["fault"], row["marks"] = to_json(episode.fault), to_json(episode.marks)
        row["oldest_version"] = min((step.policy_version for step in episode.steps), default=None)
        row |= {"task_hash": task_hash(episode.task_id), "length": len(episode.steps)}
        unfinished = self.update(
            episodes, episodes.c.id == episode.id, episodes.c.outcome == "running"
        )
        if episode.outcome == "running" or not connection.execute(unfinished.values(row)).rowcount:
            self.insert_new(connection, episodes, [row])
        step_rows = (
            {
                "episode_id": episode.id,
                "number": number,
                "policy_version": step.policy_version,
                "started_at": step.started_at,
                "ended_at": step.ended_at,
                "body": msgspec.msgpack.encode(step),
            }
            for number, step in enumerate(episode.steps)
        )
        self.insert_new(connection, steps, step_rows)

    def load_episodes(self, connection: Connection, query: Query) -> list[Episode]:
        rows = connection.execute(query).mappings().all()
        bodies = self.select(steps, steps.c.episode_id, steps.c.body).order_by(steps.c.number)
        steps_of: dict[str, list[Step]] = defaultdict(list)
        wanted = steps.c.episode_id.in_([row["id"] for row in rows])
        for episode_id, body in connection.execute(bodies.where(wanted)):
            steps_of[episode_id].append(_STEP.decode(body))
        loaded = [
            to_record(row, Episode, fault=None, marks=msgspec.json.decode(row["marks"] or "{}"))
            for row in rows
        ]
        for episode, row in zip(loaded, rows, strict=True):
            episode.fault, episode.steps = error_from_json(row["fault"]), steps_of[episode.id]
        return loaded

    def load_versions(
        self, connection: Connection, *conditions: ColumnElement[bool]
    ) -> Sequence[Version]:
        query = self.select(versions).where(*conditions).order_by(versions.c.number)
        return [
            to_record(row, Version, metrics=msgspec.json.decode(row["metrics"]))
            for row in connection.execute(query).mappings()
        ]

    def _owns(self, table: Table) -> ColumnElement[bool]:
        return table.c.run_id == self._run_id
