"""One suite, for SQLite and for a real MySQL or MariaDB."""

import shutil

import anyio
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import text
from support.runs import game_config, png, stored_episodes, stored_summary, write_config

from dart import ConfigError, load_config
from dart.actors import Fault, describe
from dart.records import Action, Counts, Episode, Group, Message, Step, Version
from dart.store import Backlog, GroupStats, RunFolder, open_for_run
from dart.store._database import open_database
from dart.store._migrate import NEW_SQLITE, new_sqlite_statements
from dart.store._tables import VERSION_TABLE, metadata

pytestmark = pytest.mark.anyio
AWKWARD = "'; DROP TABLE dart_runs; -- %s \\ \0 你好 🎯"


@pytest.fixture(params=["sqlite", "mysql"])
def config(request, tmp_path):
    if request.param == "mysql":
        return request.getfixturevalue("mysql_config")
    return game_config(tmp_path, None)


@pytest.fixture
def mysql_config(mysql, tmp_path):
    return load_config(write_config(tmp_path, text=f'store.url = "{mysql.new_url()}"'))


def group(name="g", version=None):
    split = "train" if version is None else "eval"
    return Group(id=name, split=split, task_id=AWKWARD, seed=2**47, size=2, eval_version=version)


def episode(member=0, reward=1.0, *, of=None, version=0):
    of = of or group()
    step = Step(
        reply=AWKWARD,
        policy_version=version,
        token_ids=[5],
        logprobs=[-0.123456789012345],
        prompt_token_ids=list(range(150_000, 170_000)),
        finish_reason="stop",
        started_at=1_800_000_000.25,
        ended_at=1_800_000_001.5,
        prompt=[Message("user", (AWKWARD,))],
        actions=[Action("type", text=AWKWARD)],
    )
    return Episode(
        id=f"{of.id}-{member}",
        task_id=of.task_id,
        split=of.split,
        group_id=of.id,
        member=member,
        seed=of.seed,
        started_at=1_800_000_000.125 + member,
        instruction=AWKWARD,
        outcome="running" if reward is None else "scored",
        reward=reward,
        steps=[] if reward is None else [step, replace(step, policy_version=version + 1)],
    )


def version(number):
    facts = {"started_at": 1.0, "ended_at": 2.0, "episodes": 2, "staleness": 0}
    return Version(number=number, name=f"v{number}", metrics={"loss": 0.5}, **facts)


async def on_database(config, work):
    async with open_database(config.store.url, RunFolder(config.run.dir).database) as database:
        return await database.transact(work)


async def test_episodes_come_back_exactly_and_writes_can_repeat(config):
    failed = replace(episode(1, None), outcome="fault", fault=describe(OSError(AWKWARD)))
    async with open_for_run(config) as (store, _):
        for _ in range(2):
            await store.add_groups([group()])
            for written in (episode(0, None), episode(0), failed):
                await store.save_episode(written)
    assert await stored_episodes(config) == [episode(0), failed]


async def test_a_group_goes_from_open_to_trained(config):
    async with open_for_run(config) as (store, reader):
        await store.add_groups([group()])
        await store.save_episode(episode(0, 1.0, version=3))
        [unfinished] = (await store.resume_state()).unfinished
        assert (unfinished.group, unfinished.scored) == (group(), {0})
        await store.save_episode(episode(1, 0.0, version=2))
        await store.mark_groups(["g"], "complete")
        await store.mark_groups(["g"], "ready")
        assert await store.waiting("ready") == [GroupStats("g", group().task_id, 2, 0, 1, 2)]
        assert await store.backlog() == Backlog(version=0, pending=1, draining=False)
        await store.add_version(version(5), ["g"])
        await store.start_draining()
        assert await store.backlog() == Backlog(version=5, pending=0, draining=True)
        assert await store.version(5) == version(5)
        assert sorted(span.staleness for span in await reader.spans()) == [0, 1, 1, 2]


async def test_the_summary_leaves_faults_out_of_rates(config):
    held_out = [group(f"e{n}", version=0) for n in range(3)]
    async with open_for_run(config) as (store, reader):
        assert (await reader.summary()).success_rate is None
        await store.add_groups(held_out)
        for number, reward in enumerate([1.0, 0.5]):
            await store.save_episode(episode(0, reward, of=held_out[number]))
        failed = episode(0, None, of=held_out[2])
        await store.save_episode(replace(failed, outcome="fault", fault=describe(OSError("x"))))
        summary = await reader.summary()
    assert (summary.episodes, summary.success_rate) == (Counts(scored=2, fault=1), 0.5)
    [result] = summary.evals
    assert (result.n, result.planned, result.success_rate) == (2, 6, 0.5)
    assert (result.low, result.high) == pytest.approx((0.0945, 0.9055), abs=1e-4)


async def test_a_run_that_never_ended_reads_as_crashed(config):
    async with open_for_run(config) as (store, _):
        await store.save_episode(episode(0, None))
        live = await stored_summary(config)
        assert (live.state, live.episodes) == ("running", Counts(running=1))
    dead = await stored_summary(config)
    assert (dead.state, dead.episodes) == ("crashed", Counts(cancelled=1))
    async with open_for_run(config) as (_, reader):
        assert (await reader.summary()).episodes == Counts(cancelled=1)


async def test_the_migrations_build_the_schema_that_queries_assume(config):
    def differences(connection):
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        return compare_metadata(context, metadata)

    async with open_for_run(config):
        assert await on_database(config, differences) == []


def test_a_new_sqlite_store_is_what_the_migrations_make():
    assert NEW_SQLITE.read_text() == new_sqlite_statements(), "Run scripts/write_new_sqlite.py"


async def test_a_newer_format_is_refused(config):
    async with open_for_run(config):
        newer = text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'")
        await on_database(config, lambda db: db.execute(newer).rowcount)
    with pytest.raises(ConfigError, match="Upgrade dart"):
        await stored_summary(config)


async def test_a_second_run_in_one_folder_is_refused(config):
    async with open_for_run(config):
        with pytest.raises(ConfigError, match="another dart is running"):
            async with open_for_run(config):
                pass


async def test_the_model_is_fixed_once_there_are_results(config):
    mistyped = replace(config, policy=replace(config.policy, model="other"))
    async with open_for_run(mistyped):
        pass
    async with open_for_run(config) as (store, _):
        await store.save_episode(episode())
        await store.end("finished")
    with pytest.raises(ConfigError, match=r"policy\.model = 'fake-model'"):
        async with open_for_run(mistyped):
            pass
    assert (await stored_summary(config)).state == "finished"


def test_a_screenshot_is_stored_once_and_only_if_whole(tmp_path):
    folder = RunFolder(tmp_path)
    image = folder.save_image(png())
    assert (folder.save_image(png()), image.width, image.height) == (image, 16, 9)
    with pytest.raises(Fault, match="not a whole PNG"):
        folder.save_image(png()[:-5])
    assert [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()] == [png()]


async def test_runs_share_a_database_without_mixing(mysql_config, tmp_path):
    other = replace(mysql_config, run=replace(mysql_config.run, dir=tmp_path / "other"))

    async def record(config, reward):
        async with open_for_run(config) as (store, _):
            await store.add_groups([group()])
            await store.save_episode(episode(0, reward))

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(record, mysql_config, 1.0)
        tasks.start_soon(record, other, 0.0)
    assert [(await stored_summary(one)).success_rate for one in (mysql_config, other)] == [1, 0]


async def test_a_write_waits_out_a_restart_of_mysql(mysql, mysql_config):
    async with open_for_run(mysql_config) as (store, _), anyio.create_task_group() as tasks:
        mysql.stop()
        tasks.start_soon(store.save_episode, episode())
        await anyio.to_thread.run_sync(mysql.start)
    assert await stored_episodes(mysql_config) == [episode()]


async def test_a_cold_login_cache_is_no_obstacle(mysql, mysql_config):
    mysql.execute("FLUSH PRIVILEGES")
    async with open_for_run(mysql_config) as (_, reader):
        assert (await reader.summary()).state == "running"


async def test_a_wrong_password_is_explained_and_never_stored(mysql, tmp_path):
    config = game_config(tmp_path, None, f"store.url={mysql.new_url().replace('p%40', 'x')}")
    with pytest.raises(Fault, match="Check the user and password"):
        async with open_for_run(config):
            pass
    assert (await stored_summary(config)).state == "failed"
    assert "xss%2F" not in (config.run.dir / "run.json").read_text()


async def test_only_one_copy_of_a_folder_can_continue_shared_rows(mysql_config, tmp_path):
    copy = replace(mysql_config, run=replace(mysql_config.run, dir=tmp_path / "copy"))
    async with open_for_run(mysql_config):
        shutil.copytree(mysql_config.run.dir, copy.run.dir)
    async with open_for_run(copy):
        pass
    for _ in range(2):
        with pytest.raises(ConfigError, match="a copy of this folder"):
            async with open_for_run(mysql_config):
                pass


async def test_a_moved_project_finds_its_password_and_its_model(mysql, tmp_path):
    (tmp_path / "old" / "model").mkdir(parents=True)
    (tmp_path / "old" / ".env").write_text(f"DB_URL={mysql.new_url()}")
    write_config(tmp_path / "old", text='store.url = "${DB_URL}"')
    for home in ("old", "new"):
        (tmp_path / "old").rename(tmp_path / home)
        config = load_config(tmp_path / home / "config.toml", ["policy.model=./model"])
        if home == "new":
            assert (await stored_summary(config)).episodes.scored == 1
        async with open_for_run(config) as (store, _):
            await store.save_episode(episode())
