"""Runs that a release stored must open whole. scripts/write_stored_run.py writes one."""

import hashlib
import json
import tarfile

import msgspec
import pytest
from alembic import command
from alembic.config import Config as AlembicConfig
from sqlalchemy import MetaData, Table, text
from support.fake_env import Hooks
from support.runs import ROOT, game_config, png, stored_episodes, stored_summary
from test_store import episode, group, on_database

import dart
from dart.config import public_settings
from dart.report import export_dart_gui, export_rows, format_summary, read_timeline
from dart.store import RunFolder, open_for_reading, open_for_run
from dart.store._folder import Manifest
from dart.store._rows import task_hash, to_json
from dart.store._tables import VERSION_TABLE

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["run-0002"])
def home(request, tmp_path):
    with tarfile.open(ROOT / "tests" / "fixtures" / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def as_far_as(found, recorded):
    """Without the fields that later releases have added."""
    if isinstance(found, dict) and isinstance(recorded, dict):
        return {key: as_far_as(found[key], value) for key, value in recorded.items()}
    if isinstance(found, list) and isinstance(recorded, list):
        return [as_far_as(*pair) for pair in zip(found, recorded, strict=True)]
    return pytest.approx(found, rel=1e-12) if isinstance(found, float) else found


async def test_a_stored_run_opens_whole(home):
    status = json.loads((home / "status.json").read_text().replace("/project/run", f"{home}/run"))
    recorded = lines(home / "export.jsonl")
    async with open_for_reading(home / "run") as reader:
        summary = await reader.summary()
        await export_rows(reader, home / "found.jsonl")
        await export_dart_gui(reader, home / "folders")
        assert await read_timeline(reader)
        assert len(await reader.versions()) == status["policy_version"] > 0
    assert as_far_as(json.loads(msgspec.json.encode(summary)), status) == status
    assert f"{status['episodes']['scored']} scored" in format_summary(summary)
    assert as_far_as(lines(home / "found.jsonl"), recorded) == recorded
    shown = [step["screenshot"]["sha256"] for one in recorded for step in one["steps"]]
    copies = [
        hashlib.sha256(file.read_bytes()).hexdigest() for file in home.glob("folders/*/*.png")
    ]
    assert sorted(copies) == sorted(shown) != []


async def test_a_stored_run_resumes(home, vllm, learner):
    (hooks := Hooks()).screenshot = png()
    settings = json.loads((home / "settings.json").read_text())
    config = game_config(home, vllm, *settings, "rollout.passes=6", hooks=hooks)
    before, earlier = await stored_summary(config), await stored_episodes(config)
    after = await dart.arun(config)
    assert (after.state, learner.loaded) == ("finished", [before.checkpoint])
    assert after.policy_version > before.policy_version
    assert sum(after.groups.values()) == sum(before.groups.values()) + 4
    episodes = await stored_episodes(config)
    assert episodes[: len(earlier)] == earlier
    scored = [(one.group_id, one.member) for one in episodes if one.outcome == "scored"]
    assert len(set(scored)) == len(scored)


async def test_the_first_schema_is_migrated(tmp_path, store_setting):
    config, won, lost = game_config(tmp_path, None, *store_setting), episode(0), episode(1, 0.0)

    def write_as_the_first_release(db):
        alembic = AlembicConfig(attributes={"connection": db})
        alembic.set_main_option("script_location", str(ROOT / "dart" / "store" / "migrations"))
        command.upgrade(alembic, "0001")

        def insert(name, **values):
            table = Table(f"dart_{name}", MetaData(), autoload_with=db)
            known = {key: value for key, value in values.items() if key in table.c}
            db.execute(table.insert().values(run_id="old", **known))

        insert("runs", state="finished", draining=False, settings=to_json(public_settings(config)))
        insert("groups", **msgspec.structs.asdict(group()), state="complete")
        for one in (won, lost):
            insert(
                "episodes",
                **msgspec.structs.asdict(one),
                task_hash=task_hash(one.task_id),
                length=2,
            )
            for number, step in enumerate(one.steps):
                row = msgspec.structs.asdict(step) | {"body": msgspec.msgpack.encode(step)}
                insert("steps", episode_id=one.id, number=number, **row)

    manifest = Manifest(id="old", model="", store_url="", config_files=[])
    RunFolder(config.run.dir).write_manifest(manifest)
    await on_database(config, write_as_the_first_release)
    for _ in range(2):
        async with open_for_run(config) as (store, _):
            assert await store.scored_episodes("g") == [won, lost]
            assert await store.history.successes(won.task_id) == [won.id]
        # On MySQL, a crash can leave the changes made and the revision unrecorded.
        cut_off = text(f"UPDATE {VERSION_TABLE} SET version_num = '0001'")
        await on_database(config, lambda db, cut_off=cut_off: db.execute(cut_off).rowcount)


async def test_a_live_run_of_an_older_schema_is_not_migrated_by_a_reader(tmp_path):
    async with open_for_run(config := game_config(tmp_path, None)):
        older = text(f"UPDATE {VERSION_TABLE} SET version_num = '0001'")
        await on_database(config, lambda db: db.execute(older))
        with pytest.raises(dart.ConfigError, match="an older dart is running here"):
            await stored_summary(config)
