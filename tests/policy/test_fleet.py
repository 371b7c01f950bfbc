"""vLLM servers that dart starts, and full checkpoints rolled out to them."""

import json
import os
import time
from contextlib import asynccontextmanager
from itertools import pairwise

import anyio
import pytest
from support.fake_env import Hooks
from support.fleets import pretend_gpus, started
from support.runs import game_config, png
from support.waiting import until

import dart
from dart.actors import Fault, describe
from dart.policy import Policy, Weights
from dart.records import Counts, Message
from dart.testing import MODEL, FakeVllm, by_seed, completion, error

pytestmark = pytest.mark.anyio


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    pretend_gpus(tmp_path, monkeypatch)
    return lambda *overrides, hooks=None: game_config(tmp_path, None, *overrides, hooks=hooks)


@pytest.mark.slow
async def test_one_server_for_each_set_of_gpus(fleet, tmp_path):
    (hooks := Hooks()).screenshot = png()
    extra = json.dumps(["--dtype", "half"])
    settings = ["policy.gpus=0,1,2,3", "policy.tensor_parallel=2", f"policy.vllm_args={extra}"]
    settings += ["agent.kind=uitars", "policy.max_pixels=1003520", "policy.processor.fps=1"]
    assert (await dart.arun(fleet(*settings, hooks=hooks))).episodes == Counts(scored=8)
    one, other = started(tmp_path, "0,1"), started(tmp_path, "2,3")
    flags = dict(zip(one["arguments"][::2], one["arguments"][1::2], strict=True))
    assert json.loads(flags["--mm-processor-kwargs"]) == {
        "fps": 1,
        "min_pixels": 78400,
        "max_pixels": 1003520,
    }
    assert [flags[f] for f in ("serve", "--host", "--tensor-parallel-size", "--dtype")] == [
        MODEL,
        "127.0.0.1",
        "2",
        "half",
    ]
    assert one["key"] != other["key"]
    with pytest.raises(ProcessLookupError):
        os.kill(one["pid"], 0)


@pytest.mark.slow
@pytest.mark.parametrize(("extra", "tokens"), [("--newer", ["63480"]), ("--older", [])])
async def test_a_server_that_can_gets_room_for_every_screenshot_in_use(
    fleet, tmp_path, monkeypatch, extra, tokens
):
    monkeypatch.setattr(
        "dart.policy._vllm.needs_of", lambda _: dart.Needs(screen_size=(1920, 1080))
    )
    settings = ["policy.gpus=0", "env.observe=screenshot", "env.max_concurrent=4"]
    policy = Policy(fleet(*settings, f"policy.vllm_args={extra}", "agent.max_images=5"))
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        tasks.cancel_scope.cancel()
    pairs = pairwise(started(tmp_path, 0)["arguments"])
    assert [value for flag, value in pairs if flag == "--encoder-cache-size"] == tokens


@pytest.mark.slow
@pytest.mark.parametrize("gpus", ["0", "0,1"])
async def test_a_killed_server_costs_no_episode(fleet, tmp_path, gpus):
    async def kill_once(task, seed):
        del hooks.on_open
        os.kill(started(tmp_path, 0)["pid"], 9)

    (hooks := Hooks()).on_open = kill_once
    settings = [f"policy.gpus={gpus}", "env.max_concurrent=2", "env.options.seconds=0.3"]
    summary = await dart.arun(fleet(*settings, hooks=hooks))
    assert summary.episodes == Counts(scored=8)
    assert "vllm-gpu0 process was killed by SIGKILL" in summary.incidents[0].error["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("override", "complaint"),
    [
        ("policy.vllm_args=--out-of-memory", "last error was torch.OutOfMemoryError: CUDA out of"),
        ("policy.gpus=7", "no GPU 7. Set policy.gpus to some of 0, 1, 2, 3"),
        ("policy.vllm=no-vllm", "pip install 'dart-rl[vllm] @"),
    ],
)
async def test_a_fleet_that_cannot_start_says_why(fleet, override, complaint):
    with pytest.raises((dart.RemoteError, dart.ConfigError)) as caught:
        await dart.arun(fleet("policy.gpus=0", override))
    assert complaint in describe(caught.value)["message"]


async def test_a_server_that_resizes_otherwise_is_refused(tmp_path, vllm):
    vllm.probe[1]["prompt_token_ids"] = (
        [151655] * 48 * 2
    )  # two of 160x210, not scaled up to min_pixels
    with pytest.raises(dart.RemoteError, match=r"makes 48 tokens .* implies 108"):
        await dart.arun(game_config(tmp_path, vllm, "agent.kind=uitars"))


async def test_an_old_vllm_can_collect_but_not_train(tmp_path, vllm):
    vllm.probe = old = completion("type a", token_ids=None)
    del old[1]["prompt_token_ids"]
    vllm.reply = lambda _: old
    assert (await dart.arun(game_config(tmp_path, vllm))).success_rate == 1
    with pytest.raises(dart.RemoteError, match="Upgrade vLLM"):
        await dart.arun(game_config(tmp_path, vllm, "train.lora_rank=8"))


def checkpoint(folder, version=1, names=("a", "b")):
    header = json.dumps({name: {"data_offsets": [0, 4]} for name in names}).encode()
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + b"1234")
    return Weights(version, f"dart-v{version}-full", checkpoint=folder)


@asynccontextmanager
async def two_servers(tmp_path, vllm, *settings):
    with FakeVllm() as second:
        policy = Policy(
            game_config(tmp_path, None, f"policy.urls={vllm.url},{second.url}", *settings)
        )
        async with anyio.create_task_group() as tasks:
            await tasks.start(policy.servers.serve)
            yield policy, second, tasks
            tasks.cancel_scope.cancel()


async def ask(policy):
    async with policy.session() as session:
        return await session.sample([Message("user", ("Hi",))], {}, 1, 1)


async def test_a_call_outlasts_a_server_that_dies_while_it_waits_for_a_slot(tmp_path, vllm):
    policy, calls = Policy(game_config(tmp_path, vllm, "policy.max_concurrent=1")), []

    async def record_a_call():
        calls.append(await ask(policy))

    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        async with policy.slots.lease():
            tasks.start_soon(record_a_call)
            await until(lambda: policy.slots.statistics().waiting)
            replicas, policy.servers.replicas = policy.servers.replicas, []
        await anyio.wait_all_tasks_blocked()
        policy.servers.replicas = replicas
        policy.servers._joined.notify()
        await until(lambda: calls)
        tasks.cancel_scope.cancel()
    assert calls[0].completion.text == "type a"


@pytest.mark.slow
async def test_a_checkpoint_rolls_out_while_the_other_server_serves(tmp_path, vllm):
    calls, during = [], []

    async def keep_asking():
        while True:
            calls.append(await ask(policy))

    def reload(_):
        before = len(calls)
        for _ in range(1000):
            time.sleep(0.01 * (len(calls) < before + 3))
        during.append((len(calls) >= before + 3, vllm.paused + second.paused))
        return 200, {}

    async with two_servers(tmp_path, vllm) as (policy, second, tasks):
        vllm.on_reload = second.on_reload = reload
        vllm.reply = second.reply = lambda request: time.sleep(0.02) or by_seed(request)
        for _ in range(4):
            tasks.start_soon(keep_asking)
        await until(lambda: calls)
        await policy.publish(checkpoint(tmp_path / "v1"))
        assert (await ask(policy)).version == 1
        assert len(vllm.requests) + len(second.requests) <= len(calls) + 1 + 4  # none was retried
    assert during == [(True, 1), (True, 1)]
    assert {(call.version, *call.completion.weight_labels) for call in calls} == {
        (0, "default"),
        (1, "dart-v1-full"),
    }


async def test_a_failed_reload_breaks_one_server_at_most_and_is_repaired(tmp_path, vllm):
    vllm.on_reload = lambda path: (200, {}) if path == MODEL else error(500, "no weights")
    async with two_servers(tmp_path, vllm) as (policy, second, _):
        with pytest.raises(Fault, match="no weights"):
            await policy.publish(checkpoint(tmp_path / "v1"))
        assert (vllm.paused, second.control) == (True, [])
        assert (await ask(policy)).version == 0
    assert (vllm.paused, vllm.corrupt, len(vllm.requests)) == (False, False, 1)


async def test_a_server_that_a_crash_left_paused_is_repaired(tmp_path, vllm):
    vllm.paused = vllm.corrupt = True
    async with two_servers(tmp_path, vllm, "train.weights=full") as (policy, _, _):
        assert (await ask(policy)).version == 0
    assert (vllm.paused, vllm.corrupt) == (False, False)


async def test_a_restarted_server_is_not_taken_for_the_new_version(tmp_path, vllm):
    async with two_servers(tmp_path, vllm) as (policy, second, _):
        await policy.publish(checkpoint(tmp_path / "v1"))
        vllm.label = second.label = "default"
        call = await ask(policy)
    assert (call.version, call.completion.weight_labels) == (1, ["dart-v1-full"])


@pytest.mark.parametrize("flaw", ["lacks 1 tensors", "cut off"])
async def test_an_incomplete_checkpoint_reaches_no_server(tmp_path, vllm, flaw):
    base = checkpoint(tmp_path / "base").checkpoint
    weights = checkpoint(tmp_path / "v1", names="a" if "lacks" in flaw else "ab")
    file = weights.checkpoint / "model.safetensors"
    file.write_bytes(file.read_bytes()[: -1 if flaw == "cut off" else None])
    with pytest.raises(Fault, match=flaw):
        await Policy(game_config(tmp_path, vllm, f"policy.model={base}")).publish(weights)


async def test_a_roll_out_that_fails_half_way_is_undone(tmp_path, vllm):
    async with two_servers(tmp_path, vllm) as (policy, second, _):
        second.on_reload = lambda _: error(500, "no weights")
        with pytest.raises(Fault):
            await policy.publish(checkpoint(tmp_path / "v1"))
        call = await ask(policy)
    assert (call.version, call.completion.weight_labels) == (0, [MODEL])


async def test_an_adapter_never_runs_on_top_of_a_checkpoint(tmp_path, vllm):
    policy, calls, reloading = Policy(game_config(tmp_path, vllm)), [], []

    async def ask_during_the_reload():
        await until(lambda: reloading)
        calls.append(await ask(policy))

    vllm.on_reload = lambda _: reloading.append(1) or time.sleep(0.2) or (200, {})
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        await policy.publish(Weights(1, "adapter", tmp_path))
        tasks.start_soon(ask_during_the_reload)
        await policy.publish(checkpoint(tmp_path / "v2", version=2))
        await until(lambda: calls)
        tasks.cancel_scope.cancel()
    assert (calls[0].version, vllm.requests[0]["model"]) == (2, MODEL)


async def test_a_server_that_takes_too_few_images_is_refused(tmp_path, vllm):
    answer, refusal = vllm.answer, error(400, "At most 1 image(s) may be provided")
    vllm.answer = lambda path, body: (
        refusal if str(body).count("base64") > 1 else answer(path, body)
    )
    with pytest.raises(dart.RemoteError, match="--limit-mm-per-prompt"):
        await dart.arun(game_config(tmp_path, vllm, "agent.kind=uitars"))
