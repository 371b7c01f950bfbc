"""vLLM and the learner take turns on a GPU. The pretend server dies if both are on it at once."""

import os
from pathlib import Path

import anyio
import pytest
from support import own
from support.fake_env import Hooks
from support.fleets import pretend_gpus, started
from support.runs import game_config, stored_episodes

import dart
from dart.learn._requests import Load, Update

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
SHARED = ["policy.gpus=0", "train.gpus=0", "train.groups_per_update=1", "eval.episodes=2"]
SHARED += ["data.drop_no_signal=false", "train.max_updates=3", "rollout.passes=9"]
UPDATE_SECONDS = 1.5


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def turns(tmp_path, learner, monkeypatch):
    """For each request that used the GPU, whether vLLM was on it too."""
    pretend_gpus(tmp_path, monkeypatch)
    clashes = []
    call = learner.call

    async def on_the_gpu(request, reply, *, timeout):
        assert isinstance(request, Update) or (isinstance(request, Load) and request.takes_turns)
        await anyio.Path("learner-on-0").touch()
        try:
            clashes.append(await anyio.Path("vllm-on-0").exists())
            await anyio.sleep(UPDATE_SECONDS if isinstance(request, Update) else 0)
            return await call(request, reply, timeout=timeout)
        finally:
            Path("learner-on-0").unlink()  # noqa: ASYNC240 - it must happen when cancelled too

    monkeypatch.setattr(learner, "call", on_the_gpu)
    return clashes


@pytest.mark.parametrize("weights", ["lora", "full"])
async def test_episodes_outlast_an_update_longer_than_their_deadlines(tmp_path, turns, weights):
    settings = ["policy.timeout=1", "env.options.seconds=0.1", f"train.weights={weights}"]
    config = game_config(tmp_path, None, *SHARED, *settings, "env.max_concurrent=3")
    summary = await dart.arun(config)
    assert (summary.policy_version, summary.episodes.fault, summary.incidents) == (3, 0, [])
    assert turns == [False] * 4
    episodes = await stored_episodes(config)
    assert max(one.ended_at - one.started_at for one in episodes) > UPDATE_SECONDS


async def test_an_own_agent_is_never_paused_in_its_episode(tmp_path, turns, monkeypatch):
    async def body(client, task):
        for _ in range(2):
            await own.ask(client, timeout=1)
            await anyio.sleep(0.1)
        return 1

    monkeypatch.setattr(own, "body", body)
    settings = ["agent.timeout=1.4", "env.max_concurrent=3"]
    summary = await dart.arun(own.own_config(tmp_path, None, *SHARED, *settings))
    assert (summary.policy_version, summary.episodes.fault, turns) == (3, 0, [False] * 4)


async def test_a_sleeping_server_is_no_outage(tmp_path, turns):
    async def fail_during_an_update(task, seed):
        if len(turns) == 2 and not failed:
            failed.append(task)
            raise ConnectionError("the VM is gone")

    failed = []
    hooks = Hooks()
    hooks.on_open = fail_during_an_update
    settings = ["run.outage_timeout=0.3", "env.options.seconds=0.1", "env.max_concurrent=1"]
    summary = await dart.arun(game_config(tmp_path, None, *SHARED, *settings, hooks=hooks))
    assert (summary.policy_version, summary.episodes.fault) == (3, 1)


async def test_a_failed_learner_gives_the_gpu_back(tmp_path, turns, learner):
    learner.script = [RuntimeError("CUDA out of memory")]
    summary = await dart.arun(game_config(tmp_path, None, *SHARED))
    assert (summary.policy_version, summary.episodes.fault, turns) == (3, 0, [False] * 6)


async def test_a_server_that_dies_asleep_starts_after_the_update(tmp_path, turns, learner):
    def kill_once(request):
        if request.version == 0:
            os.kill(started(tmp_path, 0)["pid"], 9)
        return {}

    learner.unused = kill_once
    summary = await dart.arun(game_config(tmp_path, None, *SHARED))
    assert (summary.policy_version, summary.episodes.fault, turns) == (3, 0, [False] * 4)
    assert ["SIGKILL" in one.error["message"] for one in summary.incidents] == [True]


async def test_a_server_that_leaves_room_is_not_put_to_sleep(tmp_path, learner, monkeypatch):
    pretend_gpus(tmp_path, monkeypatch)
    room = "policy.vllm_args=--gpu-memory-utilization=0.4"
    await dart.arun(game_config(tmp_path, None, *SHARED, room))
    assert "--enable-sleep-mode" not in started(tmp_path, 0)["arguments"]
