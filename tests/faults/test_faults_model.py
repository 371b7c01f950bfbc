"""Whole runs against a model server that misbehaves. Its sound replies always win."""

import pytest
from support.fake_env import Hooks
from support.osworld import replying, write_osworld
from support.runs import game_config, png, stored_episodes, stored_summary
from support.waiting import wait_for

import dart
from dart.policy import Policy
from dart.records import Counts
from dart.testing import FakeVllm, completion, error

pytestmark = pytest.mark.anyio
TRAIN = ["train.groups_per_update=1", "data.drop_no_signal=false", "eval.episodes=0"]
CHAT = "/v1/chat/completions"
LORA_ROUTES = ["/v1/load_lora_adapter", "/v1/unload_lora_adapter"]
FULL_ROUTES = ["/pause", "/collective_rpc", "/update_weight_version", "/resume"]
FULL_ROUTES += ["/reset_prefix_cache", "/reset_encoder_cache"]


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def configure(tmp_path, vllm, monkeypatch):
    monkeypatch.setattr("dart.policy._session._RETRY_DELAYS", ())
    vllm.reply = lambda _: completion("type a")
    return lambda *more: game_config(tmp_path, vllm, "env.max_concurrent=1", *more)


def causes(caught):
    messages, failure = [], caught.value.error
    while failure:
        messages.append(failure["message"])
        failure = failure["cause"]
    return "\n".join(messages)


@pytest.mark.slow
async def test_503s_for_a_while_are_waited_out_and_for_good_stop_the_run(configure, vllm):
    answer, busy = vllm.answer, [error(503, "busy")] * 3

    def flaky(path, body):
        if len(vllm.requests) == 2 and busy:
            return busy.pop()
        return error(503, "dead") if len(vllm.requests) == 5 else answer(path, body)

    vllm.answer = flaky
    with pytest.raises(dart.RemoteError, match="policy stayed down") as caught:
        await dart.arun(config := configure("run.outage_timeout=1.5", "rollout.max_attempts=1"))
    assert "503: dead" in causes(caught)
    assert (await stored_summary(config)).episodes.scored == 5
    vllm.answer = answer
    summary = await dart.arun(config)
    assert (summary.episodes.scored, summary.episodes.fault, summary.success_rate) == (8, 2, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ((502, "<html><h1>Bad Gateway</h1></html>"), "502: <html><h1>Bad Gateway"),
        ((200, "<html>Please log in</html>"), "not a chat completion"),
        ((200, '{"choices": [{"message": {"content": "ty'), "not a chat completion"),
        ((200, '{"extra": ' + "[" * 100_000), "not a chat completion"),
        (completion("type b", finish_reason="abort"), "finish_reason abort"),
        (completion("type b", token_ids=[7]), "1 token ids and 2 logprobs"),
    ],
    ids=["html 502", "html 200", "cut off", "nested", "abort", "few ids"],
)
async def test_a_bad_reply_is_a_fault_and_its_episode_is_replayed(configure, vllm, bad, complaint):
    vllm.reply = lambda _: bad if len(vllm.requests) == 2 else completion("type a")
    summary = await dart.arun(configure())
    assert (summary.episodes, summary.success_rate) == (Counts(scored=8, fault=1), 1)
    assert summary.last_fault["boundary"] == "policy"
    assert complaint in summary.last_fault["message"]
    assert vllm.requests[1] == vllm.requests[2]


@pytest.mark.slow
@pytest.mark.parametrize("route", [CHAT, *LORA_ROUTES, *FULL_ROUTES])
async def test_an_unanswered_request_ends_at_its_deadline(configure, vllm, learner, route):
    answer, hung = vllm.answer, []

    def hang_once(path, body):
        if path.startswith(route) and vllm.requests and not hung:  # past the checks at the start
            hung.append(path)
            vllm.hang()
        return answer(path, body)

    vllm.answer, weights = hang_once, "full" if route in FULL_ROUTES else "lora"
    more = [f"train.weights={weights}", "policy.timeout=0.5", "rollout.group_size=2"]
    summary = await dart.arun(
        configure(*TRAIN, *more, "tasks.names=a,b,c", "train.max_staleness=0")
    )
    assert (len(hung), summary.policy_version) == (1, 3)
    assert (summary.episodes.scored, summary.success_rate) == (6, 1)
    assert not vllm.paused


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "weights"), [(CHAT, "lora"), (LORA_ROUTES[0], "lora"), ("/collective_rpc", "full")]
)
async def test_a_route_that_never_answers_stops_the_start(configure, vllm, learner, route, weights):
    answer = vllm.answer
    vllm.answer = lambda path, body: vllm.hang() if path == route else answer(path, body)
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(configure(*TRAIN, f"train.weights={weights}", "policy.timeout=0.5"))
    assert f"{route} on the model server at {vllm.url} took more than" in causes(caught)
    assert vllm.requests == []


async def test_a_version_route_that_never_answers_costs_only_the_version(configure, vllm):
    answer = vllm.answer
    vllm.answer = lambda path, body: vllm.hang() if path == "/version" else answer(path, body)
    servers = Policy(configure("policy.timeout=1")).servers
    assert (await servers.describe(vllm.url)).startswith(f"a server at {vllm.url} generates")


async def test_a_failed_reload_is_repeated_and_no_step_has_a_wrong_version(
    configure, vllm, learner
):
    failures = [error(500, "out of memory")]
    vllm.on_reload = lambda _: failures.pop() if failures else (200, {})
    vllm.reply = lambda _: completion(f"type a\n{vllm.label}")
    config = configure(*TRAIN, "train.weights=full", "train.max_staleness=0")
    summary = await dart.arun(config)
    assert (failures, summary.policy_version, summary.success_rate) == ([], 2, 1)
    steps = [step for episode in await stored_episodes(config) for step in episode.steps]
    assert [step.policy_version for step in steps] == [0] * 4 + [1] * 4
    assert ["dart-v1-" in step.reply for step in steps] == [False] * 4 + [True] * 4


async def test_a_reload_that_always_fails_stops_the_run_and_keeps_the_version(
    configure, vllm, learner
):
    vllm.on_reload = lambda _: error(500, "out of memory")
    more = ["train.weights=full", "train.max_staleness=0", "run.outage_timeout=0.3"]
    with pytest.raises(dart.RemoteError, match="version 1 could not be published") as caught:
        await dart.arun(config := configure(*TRAIN, *more))
    assert "out of memory" in causes(caught)
    with FakeVllm() as restarted:
        summary = await dart.arun(game_config(config.run.dir.parent, restarted, *TRAIN, *more))
    assert (summary.policy_version, summary.episodes) == (2, Counts(scored=8))
    assert len(learner.batches) == 2


async def test_a_first_prompt_past_the_context_is_a_fault_and_no_zero(configure, vllm):
    vllm.reply = lambda _: error(400, "This model's maximum context length is 8 tokens.")
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config := configure("rollout.max_attempts=1"))
    assert "maximum context length" in causes(caught)
    assert {(e.outcome, e.reward) for e in await stored_episodes(config)} == {("fault", None)}


async def test_no_request_to_loopback_goes_through_a_proxy(tmp_path, emulator, vllm, monkeypatch):
    vllm.reply, proxied = replying("click(start_box='(1,2)')", "call_user()"), []
    with FakeVllm() as proxy:
        proxy.answer = lambda path, _: proxied.append(path) or error(502, "proxy")
        for name in ("HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        summary = await dart.arun(dart.load_config(write_osworld(tmp_path, emulator, vllm)))
    assert (summary.episodes, proxied) == (Counts(scored=2), [])


async def test_a_disk_error_during_a_failed_call_is_not_blamed_on_the_environment(
    tmp_path, vllm, monkeypatch
):
    def save_image(*_):
        wait_for(lambda: vllm.requests)
        raise OSError("bad sector")

    monkeypatch.setattr("dart.store.RunFolder.save_image", save_image)
    vllm.reply, (hooks := Hooks()).screenshot = lambda _: error(400, "refused"), png()
    config = game_config(tmp_path, vllm, "rollout.max_attempts=1", hooks=hooks)
    with pytest.raises(dart.RemoteError):
        await dart.arun(config)
    faults = {(one.fault["boundary"], one.fault["type"]) for one in await stored_episodes(config)}
    assert faults == {("store", "OSError")}
