"""A query's work is counted, not timed: SQLite's instructions, or the rows that MySQL reads."""

import anyio
import pytest
from msgspec.structs import replace
from sqlalchemy import text
from support.runs import game_config
from test_store import version

from dart.records import Episode, Group
from dart.store import open_for_run

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def group(name, version=None):
    split, exam = ("train", None) if version is None else ("eval", "exam")
    return Group(id=name, split=split, task_id="t", seed=0, size=2, eval_version=version, exam=exam)


def members(of, reward, at=0):
    facts = {"task_id": "t", "split": of.split, "group_id": of.id, "seed": 0, "outcome": "scored"}
    return [
        Episode(id=f"{of.id}-{n}", member=n, started_at=at + n / 2, reward=reward, **facts)
        for n in range(2)
    ]


async def fill(store, numbers):
    """A task that is never won, so that a search for its successes finds no early end."""
    trained, held_out = [group(f"g{n}") for n in numbers], [group(f"e{n}", n) for n in numbers]
    await store.add_groups(trained + held_out)

    def save(db):
        for number, *both in zip(numbers, trained, held_out, strict=True):
            for episode in (*members(both[0], 0.0, number), *members(both[1], 0.0, number)):
                store._rows.save_episode(db, episode)

    await store._database.transact(save)
    await store.mark_groups([one.id for one in held_out], "complete")
    for state in ("complete", "ready"):
        await store.mark_groups([one.id for one in trained], state)
    await store.add_version(version(numbers[-1]), [one.id for one in trained])
    await store.versions_to_keep()
    await prune(store)


async def prune(store):
    await store.pruner.prune(-1, training=True, pooling=True)


async def work_of_a_round(store, number):
    """By call, for one group, one update and one evaluation."""
    transact, work, spent = store._database.transact, {}, [0]

    def tick():
        spent[0] += 1

    def reads(db):
        return sum(int(n) for _, n in db.execute(text("SHOW SESSION STATUS LIKE 'Handler_read%'")))

    def counted(db, inner):
        if db.dialect.name == "sqlite":
            db.connection.set_progress_handler(tick, 1)
            result = inner(db)
            db.connection.set_progress_handler(None, 1)
            return result
        before, result = reads(db), inner(db)
        spent[0] += reads(db) - before
        return result

    store._database.transact = lambda inner: transact(lambda db: counted(db, inner))
    new, exam = group(f"g{number}"), group(f"e{number}", number)
    episode = members(new, 0.0, number)[0]
    for call, *arguments in (
        (store.add_groups, [new, exam]),
        (store.save_episode, replace(episode, outcome="running", reward=None)),
        (store.save_episode, episode),
        (store.mark_groups, [new.id, exam.id], "complete"),
        (store.waiting, "complete"),
        (store.mark_groups, [new.id], "ready"),
        (store.backlog,),
        (store.scored_episodes, new.id),
        (store.history.recent, 8),
        (store.history.recent, 8, "t"),
        (store.history.successes, "t"),
        (store.add_version, version(number), [new.id], {episode.id: "too_long"}, {new.id: "x"}),
        (store.version, number),
        (store.is_evaluating,),
        (store.versions_to_keep,),
        (prune, store),
    ):
        spent[0] = 0
        await call(*arguments)
        work[call.__name__] = work.get(call.__name__, 0) + spent[0]
    del store._database.transact
    return work


@pytest.mark.slow
async def test_a_round_costs_the_same_in_a_longer_run(tmp_path, store_setting):
    config = game_config(tmp_path, None, *store_setting, "store.keep_gib=1")
    async with open_for_run(config) as (store, _):
        await fill(store, range(1, 20))
        early = await work_of_a_round(store, 20)
        await fill(store, range(21, 120))
        # MySQL may misjudge an index until it has caught up with so many changes at once.
        for number in range(120, 130):
            late = await work_of_a_round(store, number)
            dearer = {name: n for name, n in late.items() if n > early[name] * 1.2 + 20}
            if not dearer:
                break
            await anyio.sleep(2)
    assert early["waiting"] > 0
    assert dearer == {}


async def test_the_versions_to_keep_follow_evaluations(tmp_path, store_setting):
    async def play(of, reward):
        for episode in members(of, reward):
            await store.save_episode(episode)
        await store.mark_groups([of.id], "complete")

    async with open_for_run(game_config(tmp_path, None, *store_setting)) as (store, _):
        await store.add_groups([first := group("a", 1), second := group("b", 2)])
        assert await store.versions_to_keep() == {1, 2}
        await play(first, 1.0)
        await store.mark_groups(["b"], "set_aside")
        assert await store.versions_to_keep() == {1}
        await store.mark_groups(["b"], "open")
        await play(second, 1.0)
        assert await store.versions_to_keep() == {2}
        for number, reward, best in ((3, 0.0, 2), (4, 1.0, 4)):
            await store.add_groups([later := group(f"c{number}", number)])
            await play(later, reward)
            assert await store.versions_to_keep() == {best}
