"""An in-process agent on the official client, through whole runs."""

import base64
import io
import json
import math
import time
from contextlib import asynccontextmanager, suppress
from functools import partial

import anyio
import httpx
import openai
import pytest
from PIL import Image
from support import own
from support.own import ADD, ADD_CALL, HI, ask, own_config
from support.runs import stored_episodes

import dart
from dart.store import RunFolder
from dart.testing import MODEL, FakeVllm, completion, error

pytestmark = pytest.mark.anyio
TOO_LONG = error(400, "This model's maximum context length is 8 tokens.")
only_uvloop = pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})])


@pytest.fixture
def play(tmp_path, vllm, monkeypatch):
    monkeypatch.setattr("dart.policy._session._RETRY_DELAYS", (0,))

    async def play(body, *overrides):
        monkeypatch.setattr(own, "body", body)
        config = own_config(tmp_path, vllm, "rollout.max_attempts=1", *overrides)
        with suppress(dart.RemoteError):  # a run with only faults fails
            await dart.arun(config)
        return await stored_episodes(config)

    return play


def only_fault(episodes):
    assert {(episode.outcome, episode.reward) for episode in episodes} == {("fault", None)}
    return episodes[0].fault


async def test_a_call_is_recorded_as_sampled_under_the_runs_settings(play, vllm):
    async def body(client, task):
        reply = await ask(client, temperature=0, top_p=0.1, max_tokens=7, stop="END")
        assert (reply.model, reply.usage.total_tokens, task) == ("gpt-4o", 5, {"id": "one"})
        return float(reply.choices[0].message.content == "yes")

    vllm.reply = lambda _: completion("yes")
    episodes = await play(body)
    assert [(one.reward, one.ending, len(one.steps)) for one in episodes] == [
        (1, "finished", 1)
    ] * 2
    step, sent = episodes[0].steps[0], vllm.requests[0]
    assert (list(step.prompt_token_ids), step.token_ids) == ([1, 2, 3], [7, 8])
    assert (step.logprobs, step.policy_version) == ([-0.5, -0.5], 0)
    asked = [sent[name] for name in ("model", "temperature", "top_p", "max_tokens", "stop")]
    assert asked == [MODEL, 1, 1, 7, ["END"]]


@only_uvloop
@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("parser", ["the server's", "dart's"])
async def test_tool_calls_go_round_and_train_as_one_episode(play, vllm, learner, streams, parser):
    wire = {"id": "c", "type": "function"}
    wire["function"] = {"name": "add", "arguments": '{"a": 2, "b": 3}'}
    native, answer = parser == "the server's", vllm.answer

    def knowing_tools(path, request):
        status, reply = answer(path, request)
        if native and "tools" in request:
            reply = reply | {"prompt_token_ids": [1, 2, 3, 4]}
        return status, reply

    def reply(request):
        if len(request["messages"]) > 2:
            return completion("5")
        called = {"role": "assistant", "content": None, "tool_calls": [wire]}
        return completion("", message=called) if native else completion(ADD_CALL)

    async def call(client, messages):
        if not streams:
            return (await ask(client, messages, tools=[ADD])).choices[0].message
        chat = client.chat.completions.stream(model="any", messages=messages, tools=[ADD])
        async with chat as stream:
            return (await stream.get_final_completion()).choices[0].message

    async def body(client, _):
        [wanted] = (first := await call(client, HI)).tool_calls
        result = str(sum(json.loads(wanted.function.arguments).values()))
        answered = {"role": "tool", "tool_call_id": wanted.id, "content": result}
        last = await call(client, [*HI, first.to_dict(), answered])
        return float(last.content == result) * rewards.pop()

    vllm.answer, vllm.reply, rewards = knowing_tools, reply, [0, 1]
    episodes = await play(body, "train.groups_per_update=1", "eval.episodes=0")
    assert {step.tool_calls[0].name for step in (one.steps[0] for one in episodes)} == {"add"}
    assert ("tools" in vllm.requests[0]) == native
    assert vllm.requests[-1]["messages"][-1]["role"] == ("tool" if native else "user")
    [group] = learner.groups
    assert sorted((one.reward, len(one.samples)) for one in group) == [(0, 2), (1, 2)]


@only_uvloop
async def test_concurrent_calls_differ_in_seed_and_share_the_budget(play, vllm):
    async def body(client, _):
        refused = []

        async def call():
            try:
                await ask(client)
            except openai.BadRequestError as refusal:
                refused.append(refusal.code)

        async with anyio.create_task_group() as tasks:
            for _ in range(6):
                tasks.start_soon(call)
        return float(refused == ["call_budget_exceeded"] * 2)

    episodes = await play(body, "policy.max_concurrent=2")
    assert [(one.reward, len(one.steps)) for one in episodes] == [(1, 4)] * 2
    assert len({request["seed"] for request in vllm.requests}) == 8


@only_uvloop
async def test_an_image_is_stored_as_the_server_saw_it(play, vllm, tmp_path):
    Image.new("RGB", (20, 10), "red").save(file := io.BytesIO(), "JPEG")
    url = "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()

    async def body(client, _):
        picture = {"type": "image_url", "image_url": {"url": url}}
        await ask(client, [{"role": "user", "content": [picture]}])
        return 1

    [image] = (await play(body))[0].steps[0].prompt[0].parts
    stored = RunFolder(tmp_path / "run").image_path(image.sha256).read_bytes()
    sent = vllm.requests[0]["messages"][0]["content"][0]["image_url"]["url"]
    assert (image.width, base64.b64decode(sent.partition(",")[2])) == (20, stored)


@only_uvloop
async def test_a_key_works_for_its_episode_alone_and_is_never_stored(play, vllm, tmp_path):
    keys, answers = [], []

    async def body(client, _):
        async with httpx.AsyncClient(base_url=str(client.base_url), verify=False) as raw:
            for key in ["", "dart-guess", *keys, client.api_key]:
                listed = await raw.get("models", headers={"authorization": f"Bearer {key}".strip()})
                answers.append(listed.status_code)
        keys.append(client.api_key)
        raise ValueError(f"my key is {client.api_key}")

    assert "my key is ***" in only_fault(await play(body, "env.max_concurrent=1"))["message"]
    assert answers == [401, 401, 200, 401, 401, 401, 200]
    files = b"".join(path.read_bytes() for path in (tmp_path / "run").rglob("*") if path.is_file())
    assert not any(key.encode() in files for key in keys)


@only_uvloop
async def test_a_call_fails_over_unseen_by_the_agent(play, vllm):
    async def body(client, _):
        return float((await ask(client)).choices[0].message.content == "yes")

    with FakeVllm() as second:
        vllm.reply, second.reply = lambda _: error(503, "busy"), lambda _: completion("yes")
        episodes = await play(body, f'policy.urls=["{vllm.url}", "{second.url}"]')
    assert vllm.requests
    assert [one.reward for one in episodes] == [1, 1]


async def test_a_swallowed_failure_is_still_a_fault(play, vllm):
    async def body(client, _):
        with suppress(Exception):
            await ask(client)
        return 0

    vllm.reply = lambda _: error(503, "overloaded")
    fault = only_fault(await play(body))
    assert fault["boundary"] == "policy"
    assert "503: overloaded" in fault["message"]


@only_uvloop
@pytest.mark.parametrize(("ending", "steps"), [("max_steps", 4), ("context_full", 2)])
async def test_a_spent_budget_is_scored_though_the_agent_crashes_of_it(play, vllm, ending, steps):
    async def body(client, _):
        for length in range(1, 10):
            await ask(client, HI * length)

    def reply(request):
        return TOO_LONG if len(request["messages"]) > steps else completion("more")

    vllm.reply = reply
    episodes = await play(body, "agent.spent_reward=-1")
    assert [(one.ending, one.reward, len(one.steps)) for one in episodes] == [
        (ending, -1, steps)
    ] * 2


async def crash(client):
    raise KeyError("answer")


async def leave(client):
    raise SystemExit(3)


async def hang(client):
    await anyio.sleep_forever()


async def embed(client):
    with suppress(Exception):
        await client.embeddings.create(model="any", input="text")
    return 0


async def link(client):
    picture = {"type": "image_url", "image_url": {"url": "file:///picture.png"}}
    with suppress(Exception):
        await ask(client, [{"role": "user", "content": [picture]}])
    return 0


@only_uvloop
@pytest.mark.parametrize(
    ("then", "kind", "words"),
    [
        (crash, "AgentCrashed", "KeyError"),
        (leave, "AgentCrashed", "SystemExit"),
        (hang, "AgentHung", "agent.timeout"),
        (embed, "BadRequest", "/v1/embeddings"),
        (link, "BadRequest", "data: URL"),
        (None, "NoReward", "no reward"),
        (math.nan, "NoReward", "nan"),
        ("1", "NoReward", "'1'"),
    ],
)
async def test_each_failure_of_the_agent_is_a_fault_of_its_own(play, then, kind, words):
    async def body(client, _):
        await ask(client)
        return await then(client) if callable(then) else then

    fault = only_fault(await play(body, f"agent.timeout={1 if then is hang else 60}"))
    assert (fault["type"], fault["boundary"]) == (kind, "agent")
    assert words in fault["message"]


@only_uvloop
async def test_a_reward_without_a_model_call_is_a_fault(play):
    async def body(client, _):
        return 1

    assert only_fault(await play(body))["type"] == "NoModelCall"


@only_uvloop
async def test_a_clients_own_timeout_gives_no_zero(play, vllm):
    async def body(client, _):
        await ask(client)
        with suppress(openai.APITimeoutError):
            await ask(client.with_options(timeout=0.5, max_retries=0), HI * 2)
        return 0

    vllm.reply = lambda request: vllm.hang() if len(request["messages"]) > 1 else completion("a")
    assert only_fault(await play(body))["type"] == "CallAbandoned"


@only_uvloop
@pytest.mark.parametrize(("ending", "steps"), [("max_steps", 4), ("context_full", 2)])
async def test_a_budget_spent_among_concurrent_calls_is_scored(play, vllm, ending, steps):
    async def body(client, _):
        async with anyio.create_task_group() as tasks:
            for length in [1] * 5 if ending == "max_steps" else [1, 1, 2]:
                tasks.start_soon(ask, client, HI * length)

    def reply(request):
        if len(request["messages"]) > 1:
            return TOO_LONG
        time.sleep(0.3)
        return completion("slow")

    vllm.reply = reply
    episodes = await play(body, "agent.spent_reward=-1")
    assert [(one.ending, one.reward, len(one.steps)) for one in episodes] == [
        (ending, -1, steps)
    ] * 2


@only_uvloop
@pytest.mark.parametrize("cause", ["overflow", "timeout"])
async def test_repeating_an_unanswered_call_for_ever_ends(play, vllm, monkeypatch, cause):
    async def body(client, _):
        await ask(client)
        hasty = client.with_options(timeout=0.3 if cause == "timeout" else 60, max_retries=0)
        while True:
            with suppress(openai.OpenAIError):
                await ask(hasty, HI * 2)

    def reply(request):
        if len(request["messages"]) == 1:
            return completion("a")
        return TOO_LONG if cause == "overflow" else vllm.hang()

    vllm.reply = reply
    monkeypatch.setattr("dart.gateway._calls.MAX_UNANSWERED", 2)
    with anyio.fail_after(30):
        episodes = await play(body, "agent.timeout=1")
    if cause == "timeout":
        assert only_fault(episodes)["type"] == "CallAbandoned"
    else:
        assert [(one.ending, one.reward) for one in episodes] == [("context_full", 0)] * 2
        assert len(vllm.requests) == 2 * (1 + 2)


@only_uvloop
async def test_a_budget_spent_while_the_tools_were_down_is_a_fault(play, vllm, monkeypatch):
    dying, restarted, starts = anyio.Event(), anyio.Event(), []

    async def die():
        await dying.wait()
        raise OSError("the tools died")

    @asynccontextmanager
    async def with_tools():
        async with anyio.create_task_group() as tasks:
            if starts:
                restarted.set()
            else:
                tasks.start_soon(die)
            starts.append(1)
            yield partial(own.agent)

    async def body(client, _):
        dying.set()
        await restarted.wait()
        while True:
            await ask(client)

    monkeypatch.setattr(own, "with_tools", with_tools, raising=False)
    first = (await play(body, "agent.kind=support.own:with_tools", "env.max_concurrent=1"))[0]
    assert (first.outcome, first.reward, len(first.steps)) == ("fault", None, 4)
    assert "ended during the episode" in first.fault["message"]


@only_uvloop
@pytest.mark.parametrize("arguments", ['"2+3"', '{"a": ', '{"a": "\\ud83d"}'])
async def test_a_malformed_call_that_the_server_read_stays_text(play, vllm, arguments):
    wire = {"id": "c", "type": "function", "function": {"name": "add", "arguments": arguments}}
    called, answer = {"role": "assistant", "content": None, "tool_calls": [wire]}, vllm.answer

    def knowing_tools(path, request):
        status, reply = answer(path, request)
        return status, reply | {"prompt_token_ids": [1, 2, 3, 4]} if "tools" in request else reply

    async def body(client, _):
        [first] = (await ask(client, tools=[ADD])).choices
        await ask(client, [*HI, first.message.to_dict(), *HI], tools=[ADD])
        return float((first.message.content, first.finish_reason) == (f"add({arguments})", "stop"))

    vllm.answer = knowing_tools
    vllm.reply = lambda _: completion("", message=called, finish_reason="tool_calls")
    assert [one.reward for one in await play(body)] == [1, 1]


async def test_an_agent_that_swallows_the_runs_cancellation_earns_nothing(play, tmp_path, vllm):
    async def body(client, _):
        await ask(client)
        with suppress(BaseException):
            run.cancel()
            await anyio.sleep_forever()
        return 0

    with anyio.CancelScope() as run:
        await play(body, "env.max_concurrent=1")
    [episode] = await stored_episodes(own_config(tmp_path, vllm))
    assert (episode.outcome, episode.reward) == ("cancelled", None)


@only_uvloop
async def test_a_reward_that_swallows_its_deadline_gives_no_zero(play, monkeypatch):
    async def grade(task, answer):
        with suppress(BaseException):
            await anyio.sleep_forever()
        return 0

    monkeypatch.setattr(own, "grade", grade, raising=False)
    settings = "agent.reward=support.own:grade", "env.timeout=0.2"
    fault = only_fault(await play(lambda client, _: ask(client), *settings))
    assert (fault["boundary"], fault["message"]) == (
        "reward",
        "support.own:grade took more than 0.2 s",
    )
