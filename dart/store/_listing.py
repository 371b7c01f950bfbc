"""Many episodes at a glance, without their prompts and tokens."""

import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, false, func, true

from dart.records import Outcome, Split, ToolCall
from dart.store import _statements as sql
from dart.store._bodies import to_msgpack
from dart.store._database import Database
from dart.store._group_states import UNFINISHED, state_in
from dart.store._rows import RunRows
from dart.store._tables import SAME_GROUP, episodes, groups

BRIEF = 200
"""The characters of an instruction that a list shows."""
_PAGE = 5000
_FACTS = "id task_id group_id member split outcome reward oldest_version length started_at ended_at"


class Attempt(Struct, gc=False):
    id: str
    task_id: str
    group_id: str
    member: int
    split: Split
    outcome: Outcome
    reward: float | None
    version: int | None
    """That of its oldest step."""
    steps: int
    started_at: float
    ended_at: float | None
    instruction: str = ""
    """Its start."""
    scores: str | None = None
    """The reward's components as JSON, which takes a fraction of a dict's memory."""
    cause: str | None = None
    """A key that like faults share."""


class StepTimes(Struct, gc=False):
    started_at: float
    ended_at: float
    observed_at: float | None = None
    server: str = ""


Times = tuple[dict[str, float], list[StepTimes]]
"""An episode's marks and, unless it is pruned, its steps."""


class _Said(Struct, gc=False):
    reply: str
    reasoning: str = ""
    tool_calls: list[ToolCall] = []


_STEP_TIMES = msgspec.msgpack.Decoder(StepTimes)
_SAID = msgspec.msgpack.Decoder(_Said)


class Listing:
    def __init__(self, database: Database | None, rows: RunRows) -> None:
        self._database = database
        self._rows = rows

    async def attempts(self, since: float) -> AsyncIterator[list[tuple[Attempt, str | None]]]:
        """In pages, in the order they started. Each comes with its fault, as JSON."""
        columns = episodes.c
        instruction = func.substr(columns.instruction, 1, BRIEF)
        facts = (columns[name] for name in _FACTS.split())
        query = self._rows.select(episodes, *facts, instruction, columns.scores, columns.fault)
        query = sql.using(query, episodes, "time").order_by(columns.started_at, columns.id)
        after = ""

        def read(db: Connection) -> list[tuple[Attempt, str | None]]:
            later = columns.started_at >= since, (columns.started_at > since) | (columns.id > after)
            rows = db.execute(query.where(*later).limit(_PAGE))
            return [(_with_shared_texts(Attempt(*facts)), fault) for *facts, fault in rows]

        while self._database and (page := await self._database.transact(read)):
            yield page
            since = page[-1][0].started_at
            after = page[-1][0].id

    async def unsettled_since(self) -> float | None:
        """The start of the oldest episode whose group `reward.group` may yet score anew."""
        query = self._rows.select(groups, func.min(episodes.c.started_at))
        query = query.join(episodes, SAME_GROUP)
        query = query.where(groups.c.split == "train", state_in((*UNFINISHED, "complete")))
        return (
            await self._database.transact(lambda db: db.scalar(query)) if self._database else None
        )

    async def has(self, id: str) -> bool:
        query = self._rows.select(episodes, episodes.c.id).where(episodes.c.id == id)
        found = self._database and await self._database.transact(lambda db: db.scalar(query))
        return found == id  # MySQL ignores case

    async def unpruned(self) -> set[str] | None:
        """None if no episode is pruned."""
        ids = sql.using(self._rows.select(episodes, episodes.c.id), episodes, "pruned")

        def read(db: Connection) -> set[str] | None:
            if db.scalar(ids.where(episodes.c.pruned == true()).limit(1)) is None:
                return None
            return set(db.scalars(ids.where(episodes.c.pruned == false())))

        return await self._database.transact(read) if self._database else None

    async def times(self, ids: Sequence[str]) -> dict[str, Times]:
        marks = self._rows.select(episodes, episodes.c.id, episodes.c.marks)

        def read(db: Connection) -> dict[str, Times]:
            steps = defaultdict(list)
            for id, body in self._rows.run(db, sql.STEP_BODIES, ids=ids):
                if body:
                    steps[id].append(_STEP_TIMES.decode(to_msgpack(body)))
            rows = db.execute(marks.where(episodes.c.id.in_(ids)))
            return {id: (msgspec.json.decode(text or "{}"), steps[id]) for id, text in rows}

        return await self._database.transact(read) if self._database else {}

    async def replies(self, ids: Sequence[str]) -> dict[str, list[str]]:
        """What the model wrote in each step: its reasoning, its reply and its tool calls."""

        def read(db: Connection) -> dict[str, list[str]]:
            found = defaultdict(list)
            for id, body in self._rows.run(db, sql.STEP_BODIES, ids=ids):
                said = _SAID.decode(to_msgpack(body)) if body else _Said("")
                calls = (f"{call.name} {call.arguments}" for call in said.tool_calls)
                found[id].append("\n".join([said.reasoning, said.reply, *calls]))
            return found

        return await self._database.transact(read) if self._database else {}


def _with_shared_texts(attempt: Attempt) -> Attempt:
    """Many attempts have the same of these, which then take memory only once."""
    attempt.task_id = sys.intern(attempt.task_id)
    attempt.group_id = sys.intern(attempt.group_id)
    attempt.instruction = sys.intern(attempt.instruction)
    attempt.scores = attempt.scores and sys.intern(attempt.scores)
    return attempt
