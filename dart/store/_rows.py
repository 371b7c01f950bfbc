"""Between records and rows, within one run."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    CursorResult,
    Delete,
    Executable,
    RowMapping,
    Table,
    Update,
    delete,
    select,
    update,
)

from dart._support.rewards import Score
from dart.actors import ErrorDict
from dart.records import SUCCESS, Episode, Step, Version
from dart.store import _statements as sql
from dart.store._bodies import to_body, to_msgpack
from dart.store._statements import Query
from dart.store._tables import episodes, steps

Record = TypeVar("Record")

_STEP = msgspec.msgpack.Decoder(Step)


def to_record(row: RowMapping, kind: type[Record], **changes: object) -> Record:
    """Build a record from its row, with `changes` in place of columns that are encoded."""
    # Column names are of a subclass of str, which msgspec refuses as keys.
    return msgspec.convert({"".join(name): value for name, value in row.items()} | changes, kind)


def task_hash(task_id: str) -> str:
    """A task's key, which has a fixed length while an id may have any."""
    return hashlib.sha256(task_id.encode()).hexdigest()


def to_json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def score_columns(score: Score | Episode) -> dict[str, Any]:
    """The columns that hold a reward and its parts."""
    return {
        "reward": score.reward,
        "scores": to_json(score.scores or None) if score.reward is not None else None,
        "step_rewards": to_json(score.step_rewards or None),
    }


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

    def run(
        self, connection: Connection, statement: Executable, **values: Any
    ) -> CursorResult[*tuple[Any, ...]]:
        """Execute a statement from `_statements` for this run."""
        return connection.execute(statement, {"run": self._run_id, **values})

    def insert_new(
        self, connection: Connection, table: Table, rows: Iterable[Mapping[str, Any]]
    ) -> None:
        """Insert rows. Those that are there already stay as they are."""
        if owned := [{**row, "run_id": self._run_id} for row in rows]:
            connection.execute(sql.insert_new(table, connection.dialect.name), owned)

    def save_episode(
        self, connection: Connection, episode: Episode, success_at: float = SUCCESS
    ) -> int:
        """Write an episode and its steps, and give the size of those in bytes."""
        row = msgspec.structs.asdict(episode)
        del row["steps"]
        row["fault"] = to_json(episode.fault)
        row["marks"] = to_json(episode.marks)
        row |= score_columns(episode)
        row["verdict"] = episode.verdict.encode(errors="replace").decode() or None
        row["oldest_version"] = min((step.policy_version for step in episode.steps), default=None)
        row |= {"task_hash": task_hash(episode.task_id), "length": len(episode.steps)}
        won = episode.reward is not None and episode.reward >= success_at
        row["won_at"] = episode.started_at if won and episode.split == "train" else None
        if episode.outcome == "running" or not self._end(connection, row):
            self.insert_new(connection, episodes, [row])
        bodies = [to_body(step) for step in episode.steps]
        step_rows = (
            {
                "episode_id": episode.id,
                "number": number,
                "policy_version": step.policy_version,
                "started_at": step.started_at,
                "ended_at": step.ended_at,
                "body": bodies[number],
            }
            for number, step in enumerate(episode.steps)
        )
        self.insert_new(connection, steps, step_rows)
        return sum(map(len, bodies))

    def load_episodes(
        self, connection: Connection, query: Query, *, with_steps: bool = True, **values: Any
    ) -> list[Episode]:
        """The episodes whose rows `query` selects. A pruned one has no steps."""
        rows = self.run(connection, query, **values).mappings().all()
        steps_of: dict[str, list[Step]] = defaultdict(list)
        if with_steps:
            whole = [row["id"] for row in rows if not row["pruned"]]
            for episode_id, body in self.run(connection, sql.STEP_BODIES, ids=whole):
                steps_of[episode_id].append(_STEP.decode(to_msgpack(body)))
        loaded = []
        for row in rows:
            episode = to_record(
                row,
                Episode,
                fault=None,
                marks=msgspec.json.decode(row["marks"] or "{}"),
                scores=msgspec.json.decode(row["scores"] or "{}"),
                step_rewards=msgspec.json.decode(row["step_rewards"] or "[]"),
                verdict=row["verdict"] or "",
            )
            episode.fault = error_from_json(row["fault"])
            episode.steps = steps_of[episode.id]
            loaded.append(episode)
        return loaded

    def load_versions(
        self, connection: Connection, number: int | None = None, after: int = 0
    ) -> Sequence[Version]:
        """The version `number`, or without one, all versions above `after`."""
        query = sql.VERSIONS if number is None else sql.VERSION
        return [
            to_record(row, Version, metrics=msgspec.json.decode(row["metrics"]))
            for row in self.run(connection, query, number=number, after=after).mappings()
        ]

    def _end(self, connection: Connection, row: Mapping[str, Any]) -> bool:
        changes = {name: value for name, value in row.items() if name != "id"}
        return bool(self.run(connection, sql.END_EPISODE, key=row["id"], **changes).rowcount)

    def _owns(self, table: Table) -> ColumnElement[bool]:
        return table.c.run_id == self._run_id
