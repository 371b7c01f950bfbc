"""A group's state only moves on, in SQLite and in a real MySQL or MariaDB."""

import sqlite3
from typing import get_args

import pytest
from sqlalchemy import event
from support.runs import game_config

from dart.records import Group, GroupState, Version
from dart.store import open_for_run
from dart.store._group_states import TRANSITIONS, IllegalTransition

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def run(tmp_path, store_setting):
    async with open_for_run(game_config(tmp_path, None, *store_setting)) as (store, reader):
        yield Run(store, reader)


class Run:
    """Moves the group "g" with the calls that a run makes."""

    def __init__(self, store, reader):
        self.store = store
        self.reader = reader

    async def add(self, id="g"):
        await self.store.add_groups([Group(id=id, split="train", task_id="t", seed=0, size=2)])

    async def move(self, *states):
        for state in states:
            if state == "new":
                await self.add()
            elif state == "trained":
                await self.store.add_version(version(1), ["g"], pooled={"g": "success"})
            else:
                await self.store.mark_groups(["g"], state)

    async def states(self):
        return (await self.reader.summary()).groups

    def lose_the_next_answer(self, meanwhile):
        """The next transaction commits, the group moves on, and then the connection breaks."""
        database = self.store._database
        attempt = database._attempt

        async def commit_and_break(work):
            del database._attempt
            await attempt(work)
            await self.move(*meanwhile)
            error = sqlite3.OperationalError("the connection broke")
            error.sqlite_errorname = "SQLITE_BUSY"
            raise error

        database._attempt = commit_and_break


def version(number):
    facts = {"started_at": 1.0, "ended_at": 2.0, "episodes": 2, "staleness": 0}
    return Version(number=number, name=f"v{number}", metrics={}, **facts)


@pytest.mark.parametrize(
    ("before", "repeated", "meanwhile"),
    [
        (["new"], "complete", ["ready"]),
        (["new"], "complete", ["no_signal"]),
        (["new"], "complete", ["ready", "trained"]),
        (["new", "complete"], "ready", ["trained"]),
        (["new", "complete"], "ready", ["stale"]),
        (["new", "set_aside"], "open", ["complete"]),
        ([], "new", ["complete"]),
        (["new", "complete", "ready"], "trained", []),
        (["new", "complete", "ready"], "stale", []),
    ],
)
async def test_a_repeated_write_moves_no_group_backwards(run, before, repeated, meanwhile):
    await run.move(*before)
    run.lose_the_next_answer(meanwhile)
    await run.move(repeated)
    assert await run.states() == {[repeated, *meanwhile][-1]: 1}


@pytest.mark.parametrize(
    ("before", "refused"),
    [
        ([], "ready"),
        ([], "trained"),
        (["complete"], "open"),
        (["complete"], "trained"),
        (["complete", "ready"], "complete"),
        (["complete", "ready", "stale"], "trained"),
        (["complete", "ready", "trained"], "ready"),
        (["complete", "ready", "trained"], "open"),
    ],
)
async def test_any_other_transition_is_refused(run, before, refused):
    await run.move("new", *before)
    state = ["open", *before][-1]
    with pytest.raises(IllegalTransition, match=f"g is {state}, and cannot become {refused}"):
        await run.move(refused)
    assert await run.states() == {state: 1}


async def test_a_refusal_undoes_the_whole_write(run):
    await run.move("new", "complete", "ready", "trained")
    await run.add("other")
    for state in ("complete", "ready"):
        await run.store.mark_groups(["other"], state)
    with pytest.raises(IllegalTransition, match="g is trained"):
        await run.store.add_version(version(2), ["other", "g"])
    with pytest.raises(IllegalTransition, match="no group missing"):
        await run.store.mark_groups(["other", "missing"], "stale")
    summary = await run.reader.summary()
    assert summary.groups == {"trained": 1, "ready": 1}
    assert summary.policy_version == summary.pool_episodes == 1


async def test_a_transition_is_one_statement(tmp_path):
    statements = []

    def note(connection, cursor, statement, *_):
        statements.append(statement.split()[0])

    async with open_for_run(game_config(tmp_path, None)) as (store, reader):
        run = Run(store, reader)
        await run.move("new")
        event.listen(store._database._connection, "before_cursor_execute", note)
        await run.move("complete", "ready", "trained")
    assert statements == ["UPDATE", "UPDATE", "INSERT", "UPDATE"]


def test_the_table_leads_to_every_state():
    targets = {target for targets in TRANSITIONS.values() for target in targets}
    assert targets == set(get_args(GroupState))
