"""One of two model servers hangs."""

import json
from contextlib import suppress

import anyio
import openai
import pytest
import structlog
from support import own
from support.runs import game_config
from support.waiting import until

import dart
from dart.policy import Policy, Weights
from dart.records import Message
from dart.testing import FakeVllm

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def second():
    with FakeVllm() as server:
        yield server


def trained(folder, version, kind):
    header = json.dumps({"a": {"data_offsets": [0, 0]}}).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
    return Weights(version, f"dart-v{version}-x", **{kind: folder})


async def ask(policy):
    async with policy.session() as session:
        return await session.sample([Message("user", ("Hi",))], {}, 1, 1)


@pytest.mark.parametrize("kind", ["adapter", "checkpoint"])
async def test_a_hung_server_is_named_and_left_out_until_it_has_the_newest_weights(
    tmp_path, vllm, second, monkeypatch, kind
):
    may_probe = anyio.Event()
    swallowed = []
    answer = vllm.answer

    def hang(path, body):
        swallowed.append(path)
        vllm.hang()

    monkeypatch.setattr("dart.policy._standby._RETRY_SECONDS", 0)
    told = structlog.testing.LogCapture()
    log = structlog.wrap_logger(structlog.ReturnLogger(), processors=[told])
    urls = f"policy.urls={vllm.url},{second.url}"
    policy = Policy(game_config(tmp_path, None, urls, "policy.timeout=1"), log=log)
    probe = policy.servers.standby._probe

    async def held_probe(replica):
        await may_probe.wait()
        await probe(replica)

    monkeypatch.setattr(policy.servers.standby, "_probe", held_probe)
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        vllm.answer = hang
        for version in (1, 2, 3):
            assert list(await policy.publish(trained(tmp_path, version, kind))) == [second.url]
            assert (await ask(policy)).server == second.url
        assert len(swallowed) == 1
        [warning] = told.entries
        assert warning["message"].startswith(f"Leaving out the model server at {vllm.url}")

        vllm.answer = answer
        may_probe.set()
        await until(lambda: len(told.entries) == 2)
        assert told.entries[1]["message"] == f"Using the model server at {vllm.url} again."
        assert "dart-v3-x" in (vllm.label, *vllm.adapters)
        call = await ask(policy)
        assert (call.server, call.version) == (vllm.url, 3)
        tasks.cancel_scope.cancel()


@pytest.mark.slow
@pytest.mark.parametrize(("retries", "faults"), [(0, 1), (1, 0)])
async def test_a_client_that_gives_up_on_a_hung_server_costs_no_reward_and_no_attempt(
    tmp_path, vllm, second, monkeypatch, retries, faults
):
    async def body(client, task):
        await own.ask(client)
        vllm.answer = lambda path, body: vllm.hang()
        with suppress(openai.APITimeoutError):
            await own.ask(client.with_options(timeout=1, max_retries=retries), own.HI * 2)
            return 1
        return 0

    monkeypatch.setattr(own, "body", body)
    monkeypatch.setattr("dart.policy._standby._VERDICT_SECONDS", 0.1)
    settings = ["env.max_concurrent=1", "rollout.max_attempts=1", "rollout.group_size=4"]
    urls = f"policy.urls={vllm.url},{second.url}"
    summary = await dart.arun(own.own_config(tmp_path, None, urls, *settings))
    assert (summary.episodes.scored, summary.episodes.fault, summary.success_rate) == (4, faults, 1)
