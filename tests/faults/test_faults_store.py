"""Whole runs on a store that fails. A sound episode always wins."""

import errno
import os
import threading
from contextlib import ExitStack

import anyio
import pytest
from sqlalchemy import text
from support.fake_env import Hooks
from support.runs import game_config, png, run_dart, stored_episodes, stored_summary
from support.waiting import until

import dart
from dart.actors import Fault
from dart.records import Counts
from dart.store._database import _MYSQL_CONNECTIONS, _Sqlite, open_database
from dart.testing import completion

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def hooks():
    return Hooks()


@pytest.fixture
def configure(tmp_path, vllm, hooks):
    vllm.reply = lambda _: completion("type a")
    return lambda *more: game_config(tmp_path, vllm, "env.max_concurrent=1", *more, hooks=hooks)


def in_third_episode(hooks, harm):
    async def on_open(task, seed):
        if len(hooks.opened) == 3:
            await anyio.to_thread.run_sync(harm)

    hooks.on_open = on_open


def connections(mysql, url, condition="TRUE"):
    where = f"db = '{url.rpartition('/')[2]}' AND {condition}"
    return mysql.execute(f"SELECT id FROM information_schema.processlist WHERE {where}")


async def test_a_run_outlasts_a_restart_of_mysql(configure, hooks, mysql):
    restart = threading.Timer(0.3, mysql.start)
    in_third_episode(hooks, lambda: (mysql.stop(), restart.start()))
    summary = await dart.arun(configure(f"store.url={mysql.new_url()}"))
    restart.join()
    assert (summary.episodes, len(hooks.opened)) == (Counts(scored=8), 8)


async def test_a_run_outlasts_mysql_dropping_its_idle_connections(configure, hooks, mysql):
    async def idle(task, seed):
        if len(hooks.opened) == 3:
            assert connections(mysql, url)
            await until(lambda: not connections(mysql, url))

    hooks.on_open, url = idle, mysql.new_url()
    mysql.execute("SET GLOBAL wait_timeout = 1")
    try:
        summary = await dart.arun(configure(f"store.url={url}"))
    finally:
        mysql.execute("SET GLOBAL wait_timeout = DEFAULT")
    assert (summary.episodes, len(hooks.opened)) == (Counts(scored=8), 8)


async def test_cancelled_queries_cost_those_waiting_for_the_pool_nothing(mysql, tmp_path):
    url, size, answers = mysql.new_url(), _MYSQL_CONNECTIONS, {}
    scopes = [anyio.CancelScope() for _ in range(3 * size)]

    async def ask(number):
        query = text(f"SELECT {number} + COUNT(*) FROM gate")
        with scopes[number]:
            answers[number] = await database.transact(lambda db: db.scalar(query))

    async def fill_the_pool(tasks, numbers):
        keeper.query(f"LOCK TABLES {url.rpartition('/')[2]}.gate WRITE")
        for number in numbers:
            tasks.start_soon(ask, number)
        await until(lambda: len(connections(mysql, url, "info LIKE '%gate'")) == size)

    async with open_database(url, tmp_path) as database:
        await database.transact(lambda db: db.execute(text("CREATE TABLE gate (n INT)")).rowcount)
        with mysql.connect() as keeper, anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                await fill_the_pool(tasks, range(2 * size))
                for scope in scopes[: size + 1]:  # all that are running, and one that waits
                    scope.cancel()
                keeper.query("UNLOCK TABLES")
            async with anyio.create_task_group() as tasks:  # no connection was lost
                await fill_the_pool(tasks, range(2 * size, 3 * size))
                keeper.query("UNLOCK TABLES")
    assert all(number == answer for number, answer in answers.items())
    assert answers.keys() - set(range(size)) == set(range(size + 1, 3 * size))


@pytest.mark.slow
@pytest.mark.parametrize("freed", [True, False])
async def test_a_full_database_is_waited_for_and_loses_nothing(
    configure, vllm, hooks, monkeypatch, freed
):
    full, refusals, attempt = [], [], _Sqlite._attempt
    vllm.reply = lambda _: completion("type a\n" + os.urandom(10_000).hex())  # needs new pages

    async def within_the_space(self, work):
        def limited(connection):  # SQLite then fails as it does on a full disk
            connection.exec_driver_sql(f"PRAGMA max_page_count = {1 if full else 2**30}").all()
            return work(connection)

        try:
            return await attempt(self, limited)
        except Exception as error:
            refusals.append(error.orig.sqlite_errorname)
            if freed and len(refusals) == 2:
                full.clear()
            raise

    monkeypatch.setattr(_Sqlite, "_attempt", within_the_space)
    in_third_episode(hooks, lambda: full.append(True))
    if not freed:
        with pytest.raises(dart.RemoteError) as caught:
            await dart.arun(config := configure("run.outage_timeout=0.2"))
        assert "disk is full" in str(caught.value.error)
        assert (await stored_summary(config)).episodes.scored == 2
        full.clear()
    summary = await dart.arun(configure())
    assert (summary.episodes.scored, summary.episodes.fault, summary.success_rate) == (8, 0, 1)
    assert set(refusals) == {"SQLITE_FULL"}


async def test_a_disk_too_full_for_screenshots_gives_no_reward(configure, hooks, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def fill():
        hooks.screenshot = png("blue")
        monkeypatch.setattr(os, "fsync", no_space)

    hooks.screenshot, fsync = png(), os.fsync
    in_third_episode(hooks, fill)
    settings = ["tasks.names=a,b,c,d,e,f,g,h", "rollout.group_size=1", "rollout.max_attempts=1"]
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config := configure(*settings, "run.outage_timeout=0.3"))
    assert "the store stayed down" in caught.value.error["message"]
    assert "No space left" in caught.value.error["cause"]["message"]
    stopped = await stored_summary(config)
    assert (stopped.episodes.scored, stopped.set_aside) == (2, {})
    assert len(list(config.run.dir.glob("blobs/*/*"))) == 1  # and no part of another
    monkeypatch.setattr(os, "fsync", fsync)
    summary = await dart.arun(config)
    assert (summary.episodes.scored, summary.success_rate) == (8, 1)


@pytest.mark.slow
async def test_a_second_run_on_a_folder_exits_with_2_and_disturbs_nothing(
    configure, hooks, tmp_path
):
    second = []
    in_third_episode(hooks, lambda: second.append(run_dart("run", "config.toml", cwd=tmp_path)))
    assert (await dart.arun(configure())).episodes == Counts(scored=8)
    assert (second[0].returncode, "another dart is running" in second[0].stderr) == (2, True)


async def test_two_live_runs_share_a_database(configure, hooks, mysql):
    async def overlap(task, seed):
        await until(lambda: hooks.most_open == 2)

    hooks.on_open, url = overlap, mysql.new_url()
    configs = [configure(f"store.url={url}", f"run.dir={name}") for name in "ab"]
    async with anyio.create_task_group() as tasks:
        for config in configs:
            tasks.start_soon(dart.arun, config)
    first, second = [await stored_episodes(config) for config in configs]
    assert [episode.outcome for episode in first + second] == ["scored"] * 16
    assert {episode.id for episode in first}.isdisjoint(episode.id for episode in second)


@pytest.mark.parametrize("moment", ["query", "commit", "rollback"])
async def test_a_silent_mysql_is_a_fault_at_the_deadline(mysql, tmp_path, monkeypatch, moment):
    monkeypatch.setattr("dart.store._database._TRANSACTION_TIMEOUT", 2)
    silence = ExitStack()
    wake_up = threading.Timer(30, silence.close)  # so that a hang fails the test

    def work(db):
        db.exec_driver_sql("SELECT 1")
        silence.enter_context(mysql.suspended())
        if moment == "rollback":
            raise OSError("the work failed")
        if moment == "query":
            db.exec_driver_sql("SELECT 2")

    async with open_database(mysql.new_url(), tmp_path) as database:
        wake_up.start()
        with silence:
            with pytest.raises(Fault, match="MySQL at"):
                await database.transact(work)
            assert wake_up.is_alive()
        wake_up.cancel()
        assert await database.transact(lambda db: db.exec_driver_sql("SELECT 3").scalar()) == 3
