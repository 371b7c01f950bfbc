import json
from contextlib import asynccontextmanager

import anyio
import pytest
from support.runs import ROOT, game_config, png

from dart._support.http import error_message
from dart.actors import Fault, describe
from dart.policy import ContextFull, Policy, Weights, _session, encode_image
from dart.policy._protocol import decode_chat, encode_chat, is_context_full
from dart.records import Image, Message
from dart.testing import FakeVllm, completion, error

pytestmark = pytest.mark.anyio
RECORDED = ROOT.parent / "shared" / "data" / "vllm-replies"
needs_recordings = pytest.mark.skipif(not RECORDED.is_dir(), reason="no recorded vLLM replies")
PROMPT = [Message("user", ("hello",))]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(_session, "_RETRY_DELAYS", (0, 0))


@asynccontextmanager
async def serving(config):
    policy = Policy(config)
    async with anyio.create_task_group() as tasks:
        await tasks.start(policy.servers.serve)
        yield policy
        tasks.cancel_scope.cancel()


async def sample(policy, pinned=None):
    async with policy.session(pinned) as session:
        return await session.sample(PROMPT, {}, seed=1, temperature=1)


@needs_recordings
@pytest.mark.parametrize("name", ["chat-text", "chat-stop", "chat-image"])
def test_real_replies_are_read(name):
    body = json.loads((RECORDED / f"{name}.json").read_text())["body"]
    read = decode_chat(json.dumps(body).encode())
    assert len(read.token_ids) == len(read.logprobs) == body["usage"]["completion_tokens"]
    assert len(read.prompt_token_ids) == body["usage"]["prompt_tokens"]
    assert len(read.token_texts) == len(read.token_ids)
    assert "".join(read.token_texts).removesuffix("<|im_end|>") == read.text


@needs_recordings
def test_real_errors_are_told_apart():
    recorded = json.loads((RECORDED / "errors.json").read_text())
    full = [
        name
        for name, one in recorded.items()
        if is_context_full(one["status"], error_message(json.dumps(one["body"]).encode()))
    ]
    assert full == ["prompt_too_long", "prompt_too_long_after_image_expansion"]


def test_a_request_holds_its_text_and_images_unchanged():
    text = '"}],\\ %b 你好\n'
    message = Message("user", (Image("h", 16, 9), text))
    body = json.loads(b"".join(encode_chat([message], {"h": encode_image(png())}, model="m")))
    picture, words = body["messages"][0]["content"]
    assert picture["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert (words["text"], body["top_p"], body["top_k"]) == (text, 1, -1)


@pytest.mark.parametrize(
    ("answer", "complaint"),
    [
        (error(503, "currently busy"), "503: currently busy"),
        ((502, "<html>Bad\nGateway</html>"), "502: <html>Bad Gateway"),
        ((200, "<html>"), "not a chat completion"),
        (completion("type", finish_reason="abort"), "cut the reply short"),
        (completion("type", token_ids=[7]), "1 token ids and 2 logprobs"),
        ((200, completion("type")[1] | {"usage": {"completion_tokens": 12}}), "usage says 12"),
    ],
)
async def test_a_bad_answer_is_retried_and_then_a_fault(tmp_path, vllm, answer, complaint):
    vllm.reply = lambda _: answer
    async with serving(game_config(tmp_path, vllm)) as policy:
        with pytest.raises(Fault, match=complaint):
            await sample(policy)
    assert len(vllm.requests) == 3


async def test_a_full_context_is_not_retried(tmp_path, vllm):
    vllm.reply = lambda _: error(400, "This model's maximum context length is 8")
    async with serving(game_config(tmp_path, vllm)) as policy:
        with pytest.raises(ContextFull):
            await sample(policy)
    assert len(vllm.requests) == 1


@pytest.mark.parametrize("status", [500, 404, 401])
async def test_an_episode_stays_with_one_server_until_it_fails(tmp_path, vllm, status):
    with FakeVllm() as spare:
        config = game_config(tmp_path, None, f"policy.urls={vllm.url},{spare.url}/v1/")
        async with serving(config) as policy, policy.session() as session:
            for outage in (None, None, error(status, "no"), None):
                vllm.outage = outage
                await session.sample(PROMPT, {}, 1, 1)
    assert (len(vllm.requests), len(spare.requests)) == (2, 2)


async def test_adapters_are_loaded_dropped_and_restored_on_demand(tmp_path, vllm):
    first, second = Weights(1, "v1", tmp_path / "1"), Weights(2, "v2", tmp_path / "2")
    async with serving(game_config(tmp_path, vllm)) as policy:
        await policy.publish(first)
        await policy.publish(second)
        assert vllm.adapters == {"v2": str(tmp_path / "2")}
        vllm.adapters.clear()  # as after a restart
        assert [(await sample(policy, pin)).version for pin in (None, first)] == [2, 1]
    assert [request["model"] for request in vllm.requests] == ["v2", "v1"]


async def test_loopback_ignores_the_proxy_and_the_key_stays_secret(tmp_path, vllm, monkeypatch):
    vllm.reply = lambda _: error(401, "bad key s3cret")
    with FakeVllm() as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        async with serving(game_config(tmp_path, vllm, "policy.api_key=s3cret")) as policy:
            with pytest.raises(Fault, match=r"Check policy\.api_key") as caught:
                await sample(policy)
    assert (vllm.authorization, proxy.authorization) == ("Bearer s3cret", None)
    assert "s3cret" not in json.dumps(describe(caught.value))


@pytest.mark.parametrize(
    ("override", "advice"),
    [("policy.model=nope", "Check policy.model"), ("train.lora_rank=8", "--enable-lora")],
)
async def test_an_unfit_server_is_found_at_the_start(tmp_path, vllm, override, advice):
    vllm.lora = False
    with pytest.raises(Fault, match=advice):
        await Policy(game_config(tmp_path, vllm, override)).servers.serve(task_status=None)


async def test_a_socket_that_vanishes_is_a_lost_connection(tmp_path, vllm, monkeypatch):
    async def vanish_once(*_):
        monkeypatch.undo()
        None.getpeername()

    async with serving(game_config(tmp_path, vllm)) as policy:
        monkeypatch.setattr("httpx.AsyncHTTPTransport.handle_async_request", vanish_once)
        assert (await sample(policy)).completion.text == "type a"
