"""A run's folder that loses files or has no room, before or during the run."""

import shutil

import pytest
from support.disks import fill, make_read_only, small_disk
from support.fake_env import Hooks
from support.osworld import TOKEN, replying, write_osworld
from support.runs import game_config, png, stored_episodes, stored_summary
from support.waiting import until

import dart
from dart import app
from dart._support.files import try_lock
from dart.actors import describe
from dart.learn._requests import DiskFull, Update
from dart.report import format_summary
from dart.store import _folder, _reader, open_for_reading, open_for_run

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def harming_the_third_episode(harm):
    hooks = Hooks()

    async def on_open(task, seed):
        if len(hooks.opened) == 3:
            harm()

    hooks.on_open = on_open
    return hooks


@pytest.mark.parametrize("lost", [["run.json"], ["run.json", "dart.db"]])
async def test_a_run_that_lost_its_manifest_is_not_overwritten(tmp_path, vllm, learner, lost):
    config = game_config(tmp_path, vllm, "train.groups_per_update=1", "eval.episodes=0")
    await dart.arun(config)
    weights = {path: path.read_bytes() for path in config.run.dir.glob("checkpoints/*/*")}
    assert weights
    for name in lost:
        (config.run.dir / name).unlink()
    with pytest.raises(dart.ConfigError, match=r"run\.json: is missing, and .* an earlier run"):
        await dart.arun(config)
    assert {path: path.read_bytes() for path in weights} == weights
    assert not (config.run.dir / "run.json").exists()


async def test_nor_is_one_that_only_collected(tmp_path, vllm):
    config = game_config(tmp_path, vllm)
    await dart.arun(config)
    (config.run.dir / "run.json").unlink()
    with pytest.raises(dart.ConfigError, match=r"dart\.db is from an earlier run"):
        await dart.arun(config)


def replace_database(run):
    shutil.copy(run / "dart.db", run / "copy")
    (run / "copy").replace(run / "dart.db")


HARMS = {
    "database deleted": lambda run: (run / "dart.db").unlink(),
    "journal deleted": lambda run: (run / "dart.db-wal").unlink(),
    "database replaced": replace_database,
    "folder deleted": shutil.rmtree,
    "folder moved": lambda run: run.rename(run.with_name("elsewhere")),
}


@pytest.mark.parametrize("harm", HARMS)
async def test_a_database_that_goes_away_stops_the_run(tmp_path, vllm, harm):
    hooks = harming_the_third_episode(lambda: HARMS[harm](tmp_path / "run"))
    with pytest.raises(dart.RemoteError, match="was deleted, moved or replaced while it was in"):
        await dart.arun(game_config(tmp_path, vllm, "env.max_concurrent=1", hooks=hooks))
    assert len(hooks.opened) <= 4  # of 8


@pytest.mark.parametrize("refusal", [PermissionError, NotADirectoryError, OSError])
async def test_screenshots_that_cannot_be_written_are_an_outage(
    tmp_path, vllm, monkeypatch, refusal
):
    def refuse_blobs(path, *_):
        if "blobs" in path.parts:
            raise refusal("not here")

    def harm():
        hooks.screenshot = png("blue")
        monkeypatch.setattr(_folder, "create_whole", refuse_blobs)
        monkeypatch.setattr(_folder, "try_writing", refuse_blobs)

    hooks = harming_the_third_episode(harm)
    hooks.screenshot = png()
    settings = ["env.max_concurrent=1", "rollout.max_attempts=1", "run.outage_timeout=0.3"]
    config = game_config(tmp_path, vllm, *settings, hooks=hooks)
    with pytest.raises(dart.RemoteError, match="the store stayed down"):
        await dart.arun(config)
    assert (await stored_summary(config)).set_aside == {}


@pytest.mark.slow
@pytest.mark.parametrize("trouble", [fill, make_read_only])
@pytest.mark.parametrize("ending", ["finished", "crashed"])
async def test_a_run_can_be_read_where_nothing_can_be_written(tmp_path, vllm, trouble, ending):
    with small_disk(tmp_path / "disk", 8) as disk:

        def copy():
            shutil.copytree(tmp_path / "run", disk / "run", ignore=lambda *_: ["dart.db-shm"])

        # A copy of a live run is what a crash leaves: its rows are only in the journal.
        hooks = harming_the_third_episode(copy if ending == "crashed" else lambda: None)
        await dart.arun(game_config(tmp_path, vllm, "env.max_concurrent=1", hooks=hooks))
        if ending == "finished":
            copy()
        trouble(disk)
        copied = game_config(tmp_path, vllm, "run.dir=disk/run")
        summary = await stored_summary(copied)
        episodes = await stored_episodes(copied)
        async with open_for_reading(copied.run.dir):
            with (copied.run.dir / "lock").open("rb") as lock:
                assert not try_lock(lock.fileno())  # so no run changes the file meanwhile
    assert summary.state == ending
    assert summary.episodes.scored == sum(one.outcome == "scored" for one in episodes)
    assert summary.episodes.scored in ({8} if ending == "finished" else {1, 2})


async def test_no_room_for_a_checkpoint_is_an_outage(tmp_path, vllm, learner):
    full = DiskFull("v000001 does not fit on the disk")
    settings = ["train.groups_per_update=1", "eval.episodes=0", "rollout.passes=4"]
    learner.script = [full] * 4  # more than the learner's restarts
    config = game_config(tmp_path, vllm, *settings, "train.max_updates=1", "run.outage_timeout=3")
    summary = await dart.arun(config)
    assert (summary.policy_version, summary.incidents) == (1, [])

    learner.script = [full] * 999
    config = game_config(tmp_path, vllm, *settings, "run.outage_timeout=0.2")
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config)
    assert "no room for a checkpoint for 0.2 s" in str(caught.value.error)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_the_real_learner_says_that_the_disk_is_full(tiny_model, tmp_path, weights):
    """Wherever in the checkpoint the room runs out."""
    from support.learners import random_groups, trainer

    learner = trainer(tiny_model, weights=weights)
    errors = []
    with small_disk(tmp_path / "disk", 2) as disk:
        for room in range(0, 900, 30):
            shutil.rmtree(disk / ".partial", ignore_errors=True)
            fill(disk, but_kib=room)
            try:
                learner.update(Update(random_groups(), str(disk / "v")))
                break
            except Exception as error:  # noqa: BLE001 - each library has its own
                errors.append(describe(error))
    assert len(errors) > 3
    assert [error["message"] for error in errors if error["type"] != "DiskFull"] == []


@pytest.mark.parametrize("original", ["live", "ended", "moved"])
async def test_a_copy_spares_the_vms_of_a_live_run_only(tmp_path, emulator, vllm, original):
    vllm.reply = replying("call_user()")
    file = write_osworld(tmp_path, emulator, vllm)
    waiting = dart.load_config(file, ["env.settle_after_reset=400", "osworld.upstream_rules=true"])
    resumed = dart.load_config(file, ["run.dir=copy", "rollout.group_size=1"])
    async with dart.open_run(waiting):
        await until(lambda: len(emulator.vms) == 2)
        await until(
            lambda: all(id in (tmp_path / "run/vms.json").read_text() for id in emulator.vms)
        )
        theirs = dict(emulator.vms)
        shutil.copytree(tmp_path / "run", tmp_path / "copy")
        if original == "live":
            assert (await dart.arun(resumed)).episodes.scored == 2
            assert emulator.vms == theirs
            return
    emulator.vms.update(theirs)  # as after a crash
    emulator.current[TOKEN] = 2
    if original == "moved":
        shutil.rmtree(tmp_path / "run")
    assert (await dart.arun(resumed)).episodes.scored == 2
    assert emulator.vms == {}


async def test_a_copy_cannot_take_over_the_mysql_rows_of_a_live_run(tmp_path, mysql):
    url = f"store.url={mysql.new_url()}"
    async with open_for_run(game_config(tmp_path, None, url)):
        shutil.copytree(tmp_path / "run", tmp_path / "copy")
        with pytest.raises(dart.ConfigError, match=r"is a copy of .*, which is running"):
            async with open_for_run(game_config(tmp_path, None, url, "run.dir=copy")):
                pass


def training(tmp_path, vllm, updates):
    settings = ["train.groups_per_update=1", "eval.episodes=0", "data.drop_no_signal=false"]
    return game_config(
        tmp_path, vllm, *settings, "rollout.passes=2", f"train.max_updates={updates}"
    )


SPOILED_DATABASES = {
    "lost": (lambda file, backup: file.unlink(), "are not found"),
    "emptied": (lambda file, backup: file.write_bytes(b""), "are not found"),
    "no database": (lambda file, backup: file.write_bytes(b"text" * 999), "is not a database"),
    "an old backup": (lambda file, backup: file.write_bytes(backup), "would be overwritten"),
}


@pytest.mark.parametrize("spoiled", SPOILED_DATABASES)
async def test_a_database_spoiled_between_starts_costs_no_checkpoint(
    tmp_path, vllm, learner, spoiled
):
    database = tmp_path / "run" / "dart.db"
    await dart.arun(training(tmp_path, vllm, 1))
    backup = database.read_bytes()
    await dart.arun(training(tmp_path, vllm, 3))
    weights = {path: path.read_bytes() for path in tmp_path.glob("run/checkpoints/*/*")}
    spoil, message = SPOILED_DATABASES[spoiled]
    spoil(database, backup)
    with pytest.raises((dart.ConfigError, dart.RemoteError), match=message):
        await dart.arun(training(tmp_path, vllm, 4))
    assert {path: path.read_bytes() for path in weights} == weights


async def test_a_deleted_checkpoint_is_not_reported_or_passed_over(tmp_path, vllm, learner):
    await dart.arun(training(tmp_path, vllm, 1))
    shutil.rmtree(tmp_path / "run" / "checkpoints")
    config = training(tmp_path, vllm, 2)
    summary = await stored_summary(config)
    assert summary.checkpoint is None
    assert "that of version 1 is missing" in format_summary(summary)
    with pytest.raises(dart.ConfigError, match="has no latest checkpoint"):
        await app.evaluate(game_config(tmp_path, vllm), [None], app.Observer())
    with pytest.raises(dart.ConfigError, match="v000001: is missing"):
        await dart.arun(config)


async def test_screenshots_deleted_during_a_run_cost_no_reward(tmp_path, vllm):
    hooks = harming_the_third_episode(lambda: shutil.rmtree(tmp_path / "run" / "blobs"))
    hooks.screenshot = png()
    settings = ["env.max_concurrent=1", "env.observe=screenshot"]
    summary = await dart.arun(game_config(tmp_path, vllm, *settings, hooks=hooks))
    assert (summary.episodes.scored, summary.given_up) == (8, 0)


def test_few_steps_are_read_at_once():
    listed = [("a", 30), ("b", 30), ("c", 0), ("d", 19), ("e", 400), ("f", 1)]
    assert list(_reader.pages_of_episodes(listed)) == [["a"], ["b", "c", "d"], ["e"], ["f"]]
