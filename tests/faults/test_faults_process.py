"""Kills, interrupts and resumes. Learners and embedded servers are real unless a test says not."""

import copy
import json
import signal
import subprocess
import sys
import threading

import psutil
import pytest
from msgspec.structs import replace
from support import audit
from support.fake_env import Hooks
from support.killing import Victim
from support.osworld import TOKEN, write_osworld
from support.runs import ROOT, game_config, start_dart, stored_episodes, write_config
from support.waiting import wait_for

import dart
from dart.store import open_for_run
from dart.testing import FakeGuest

pytestmark = pytest.mark.anyio
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

HALF_WRITTEN = """
import os, pathlib
from dart._support.files import replace_when_whole
with replace_when_whole(pathlib.Path("file")) as file:
    file.write(b"new" * 10_000)
    os.kill(os.getpid(), 9)
"""
STUCK_RANKS = """
import os, pathlib, time
if "LOCAL_RANK" in os.environ:
    pathlib.Path("rank" + os.environ["LOCAL_RANK"]).touch()
    time.sleep(120)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, vllm, learner):
    """With a stand-in for the learner."""
    defaults = ["train.groups_per_update=2", "rollout.passes=50", "eval.episodes=2"]
    return lambda *more: game_config(tmp_path, vllm, *defaults, *more)


def forks(folder):
    return [one for one in audit.processes_in(folder) if "support.preloaded" in one.cmdline()]


@pytest.fixture(scope="module")
def survivor(preload, tmp_path_factory):
    """A run that was killed while saving, then lost its learner, and was resumed to its end."""
    with Victim("lora", tmp_path_factory.mktemp("run"), preload) as victim:
        for _ in range(10):  # a save can be over before the kill arrives
            victim.start()
            victim.wait_for(lambda: victim.logged("published"))
            victim.wait_for(victim.is_saving, interval=0.001)
            if victim.kill() == "saving a checkpoint":
                break
        else:
            pytest.fail("no kill landed in a save")
        victim.start()
        victim.wait_for(lambda: victim.logged("published"))
        [learner] = forks(victim.folder)
        learner.kill()
        reached = len(victim.logged("update")) + 1  # one may be about to commit
        victim.wait_for(lambda: len(victim.logged("update")) > reached)
        victim.kill()
        victim.finish()
        yield victim


@pytest.mark.slow
def test_a_kill_while_saving_and_a_dead_learner_lose_and_repeat_nothing(survivor):
    from torch import tensor
    from torch.distributed.checkpoint import load

    assert survivor.problems == []
    assert "learner process" in (survivor.run / "logs" / "dart.jsonl").read_text()
    newest = survivor.contents.newest
    state = {"base_model.model.model.layers.0.mlp.up_proj.lora_A.default.weight/step": tensor(0.0)}
    with pytest.warns(UserWarning, match="single process"):
        load(state, checkpoint_id=survivor.run / "checkpoints" / f"v{newest:06d}" / "state")
    assert list(state.values()) == [newest]  # an optimizer step for each version


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["lost", "changed", "repeated", "retrained", "checkpoint"])
def test_the_audit_finds_planted_damage(survivor, kind):
    before, now = survivor.contents, copy.deepcopy(survivor.contents)
    key = next(one["id"] for one in audit.read_log(survivor.run) if one["event"] == "scored")
    match kind:
        case "lost":
            del now.episodes[key]
        case "changed":
            now.episodes[key] = (*now.episodes[key][:-1], b"other steps")
        case "repeated":
            now.episodes["again"] = now.episodes[key]
        case "retrained":
            now.trained[min(now.trained, key=now.trained.get)] = now.newest
        case "checkpoint":
            now.versions[now.newest] = ("dart-v1-0123456789ab", now.versions[now.newest][1])
    assert any(one.startswith(kind) for one in audit.store_problems(survivor.run, before, now))


@pytest.mark.slow
def test_the_audit_finds_planted_leftovers(tmp_path):
    with Victim("lora", tmp_path, tmp_path) as victim:
        (victim.temporary / "profile").mkdir()
        victim.start("run.sed=1")
        victim.process.wait(60)
        with subprocess.Popen(["sleep", "60"], cwd=tmp_path):
            victim.audit(finished=False, patience=0)
    assert [one.partition(":")[0] for one in victim.problems] == ["survivor", "leftover"]


@pytest.mark.slow
def test_a_kill_while_publishing_leaves_no_server_paused_or_behind(tmp_path, preload):
    reloading, killed = threading.Event(), threading.Event()
    with Victim("full", tmp_path, preload) as victim:
        victim.server.on_reload = lambda _: reloading.set() or (killed.wait(60) and (200, {}))
        victim.start()
        victim.wait_for(reloading.is_set)
        victim.kill()
        assert (victim.logged("published"), victim.server.paused) == ([], True)
        killed.set()
        victim.finish()
    assert victim.problems == []
    name = victim.contents.versions[victim.contents.newest][0]
    assert (victim.server.label, victim.server.paused) == (name, False)


@linux_only
def test_a_kill_in_a_write_leaves_the_old_file_alone(tmp_path):
    (tmp_path / "file").write_text("old")
    assert subprocess.run([sys.executable, "-c", HALF_WRITTEN], cwd=tmp_path).returncode == -9
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"file": "old"}


@pytest.mark.slow
async def test_a_hung_embedded_server_is_replaced(tmp_path, preload, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{preload}:{ROOT}")
    monkeypatch.setattr("dart.policy._servers._RECHECK_SECONDS", 0.05)

    async def freeze(task, seed):
        del hooks.on_open
        [server] = forks(tmp_path)
        server.suspend()

    (hooks := Hooks()).on_open = freeze
    settings = [f"policy.model={preload / 'text'}", "policy.max_tokens=1", "policy.timeout=1.5"]
    summary = await dart.arun(game_config(tmp_path, None, *settings, hooks=hooks))
    assert summary.episodes.scored == 8
    assert summary.incidents[0].error["message"] == "model server has stopped answering"


@pytest.mark.slow
def test_ctrl_c_during_a_boot_waits_for_the_vm_and_stops_it(tmp_path, emulator, vllm):
    may_boot = threading.Event()
    emulator.guest = lambda: may_boot.wait(60) and FakeGuest()
    with start_dart("run", write_osworld(tmp_path, emulator, vllm), cwd=tmp_path) as process:
        wait_for(lambda: emulator.starts == 2)
        process.send_signal(signal.SIGINT)
        assert "Stopping" in process.stderr.readline()
        may_boot.set()
        assert process.wait(60) == 130
    assert (emulator.vms, emulator.current[TOKEN], vllm.requests) == ({}, 0, [])


@pytest.mark.slow
async def test_ctrl_c_cuts_a_blocked_model_call_short(tmp_path, vllm):
    over, reply = threading.Event(), vllm.reply
    vllm.reply = lambda request: over.wait(120) and reply(request)
    with start_dart("run", config := write_config(tmp_path, vllm), cwd=tmp_path) as process:
        wait_for(lambda: len(vllm.requests) == 8)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    over.set()
    episodes = await stored_episodes(dart.load_config(config))
    assert [(one.outcome, one.reward) for one in episodes] == [("cancelled", None)] * 8


@pytest.mark.slow
def test_ctrl_c_ends_torchrun_and_its_stuck_ranks(tmp_path, vllm):
    (tmp_path / "sitecustomize.py").write_text(STUCK_RANKS)
    flags = ["--set=train.gpus=0,1", "--set=train.device=cpu", "--set=eval.episodes=0"]
    config = write_config(tmp_path, vllm)
    with start_dart("run", config, *flags, cwd=tmp_path, python_path=[tmp_path]) as process:
        wait_for(lambda: len(list(tmp_path.glob("rank?"))) == 2, seconds=180)
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert len(family) >= 4
    assert not any(one.is_running() for one in family)


@pytest.mark.slow
async def test_a_resume_at_the_end_of_a_pass_plays_only_the_next(configure, vllm, learner):
    for passes in (1, 1, 2):
        settings = [f"rollout.passes={passes}", "data.drop_no_signal=false"]
        summary = await dart.arun(config := configure(*settings))
        played = [one for one in await stored_episodes(config) if one.split == "train"]
        assert len({(one.seed, one.member) for one in played}) == len(played) == 8 * passes
        assert (summary.state, summary.policy_version) == ("finished", passes)
    assert sorted(e.id for group in learner.groups for e in group) == sorted(e.id for e in played)


@pytest.mark.slow
async def test_a_resume_at_a_high_version_counts_on(configure, vllm, learner):
    version = 999_999
    await dart.arun(config := configure("train.max_updates=1"))
    async with open_for_run(config) as (store, _):
        first, folder = await store.version(1), store.folder
        await store.add_version(replace(first, number=version, name=f"dart-v{version}-0"), [])
        folder.checkpoint(1).rename(folder.checkpoint(version))
    vllm.requests.clear()
    last = version + 6
    summary = await dart.arun(configure(f"train.max_updates={last}", "train.keep_checkpoints=2"))
    assert (summary.policy_version, learner.loaded[-1]) == (last, str(folder.checkpoint(version)))
    sampled = {int(request["model"].split("-")[1][1:]) for request in vllm.requests}
    assert (min(sampled), max(sampled)) == (version, last)
    kept = {int(path.name[1:]) for path in config.run.dir.glob("checkpoints/v*")}
    assert {last - 1, last} <= kept <= {last - 1, last, *(one.version for one in summary.evals)}


@pytest.mark.slow
async def test_harmless_changes_apply_to_a_resume(configure, vllm, learner):
    await dart.arun(configure("train.max_updates=1"))
    vllm.requests.clear()
    changes = ["train.learning_rate=0.5", "rollout.group_size=6", "policy.max_tokens=7"]
    changes += ["train.groups_per_update=3", "tasks.names=one,three", "train.max_updates=2"]
    summary = await dart.arun(config := configure(*changes))
    assert (summary.policy_version, learner.settings[-1].learning_rate) == (2, 0.5)
    assert len(learner.batches[-1]) == 3 * 6
    assert {request["max_tokens"] for request in vllm.requests} == {7}
    assert "three" in {one.task_id for one in await stored_episodes(config)}


async def test_another_model_is_refused_and_the_run_left_as_it_was(configure, vllm):
    summary = await dart.arun(config := configure("train.max_updates=1"))
    manifest = json.loads((config.run.dir / "run.json").read_text())
    for change in ("policy.model=other", "train.weights=full", "train.lora_rank=4", "run.seed=1"):
        with pytest.raises(dart.ConfigError, match=f"this run has {change.partition('=')[0]} = "):
            await dart.arun(configure("train.max_updates=2", change))
    assert json.loads((config.run.dir / "run.json").read_text()) == manifest
    assert (await dart.arun(config)).episodes == summary.episodes


@pytest.mark.slow
async def test_an_evaluation_that_falls_due_on_the_last_step_is_played_once(configure):
    for _ in range(2):
        summary = await dart.arun(config := configure("train.max_updates=2", "eval.every=2"))
        assert [(one.version, one.n) for one in summary.evals] == [(0, 2), (2, 2)]
        assert sum(one.split == "eval" for one in await stored_episodes(config)) == 4
