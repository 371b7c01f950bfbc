"""Calls that are served and are no steps: a judge's, a count of tokens, and a reward's."""

import os
from contextlib import suppress

import anyio
import httpx
import pytest
from support import own
from support.own import HI, last_said

from dart.testing import completion, error

pytestmark = pytest.mark.anyio
JUDGE = [{"role": "user", "content": "Judge"}]
TRAIN = ["train.groups_per_update=1", "eval.episodes=0", "data.drop_no_signal=false"]
GRADED = "agent.reward=support.own:grade"


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(autouse=True)
def echo(vllm):
    vllm.reply = lambda request: completion(last_said(request))


async def say(url, key, messages, **fields):
    async with httpx.AsyncClient(verify=False, headers={"x-api-key": key}) as client:
        reply = await client.post(f"{url}/messages", json={"messages": messages, **fields})
    return reply.json()["content"][0]["text"]


@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
@pytest.mark.parametrize(
    "mark", [{"model": "openai/dart-auxiliary"}, {"headers": {"X-Dart-Auxiliary": "1"}}]
)
async def test_a_marked_call_is_served_past_the_budget_and_is_no_step(play_raw, route, mark):
    field = "input" if route == "responses" else "messages"

    async def body(post):
        before = await post(route, **{field: JUDGE}, **mark)
        await post(route, **{field: HI})
        after = await post(route, **{field: JUDGE}, **mark)
        return float("Judge" in before.text and "Judge" in after.text)

    episode = await play_raw(body, "rollout.max_steps=1")
    assert (episode.ending, episode.reward) == ("finished", 1)
    assert [step.reply for step in episode.steps] == ["Hi"]


async def test_counting_tokens_is_no_step_and_asks_for_one_token(play_raw, vllm):
    async def body(post):
        counted = await post("messages/count_tokens", messages=JUDGE)
        await post("messages", messages=HI)
        return counted.json()["input_tokens"]

    episode = await play_raw(body, "rollout.max_steps=1")
    assert (episode.reward, len(episode.steps), vllm.requests[0]["max_tokens"]) == (3, 1, 1)


@pytest.mark.parametrize("route", ["messages", "messages/count_tokens"])
async def test_calls_that_are_no_steps_are_bounded(play_raw, vllm, route):
    async def body(post):
        await post("messages", messages=HI)
        while True:
            await post(route, messages=JUDGE, model="dart-auxiliary")

    episode = await play_raw(body, "rollout.max_steps=1")
    assert (episode.outcome, len(vllm.requests)) == ("fault", 1 + 10)
    assert "over 10 calls that are no steps" in episode.fault["message"]


@pytest.mark.parametrize("failure", [error(503, "busy"), error(400, "maximum context length")])
@pytest.mark.parametrize("caller", ["agent", "reward"])
async def test_a_swallowed_failure_of_a_judge_is_a_fault(
    play_agent, vllm, monkeypatch, caller, failure
):
    async def judge(endpoint, **fields):
        with suppress(KeyError):
            await say(endpoint.base_url, endpoint.api_key, JUDGE, **fields)

    async def agent(task, endpoint):
        await say(endpoint.base_url, endpoint.api_key, HI)
        if caller == "agent":
            await judge(endpoint, model="dart-auxiliary")
        return endpoint

    async def grade(task, endpoint):
        if caller == "reward":
            await judge(endpoint)
        return 0

    vllm.reply = lambda request: failure if last_said(request) == "Judge" else completion("Hi")
    monkeypatch.setattr(own, "grade", grade, raising=False)
    [episode] = await play_agent(agent, GRADED, "rollout.group_size=1")
    assert (episode.outcome, episode.reward) == ("fault", None)
    assert failure[1]["error"]["message"] in episode.fault["message"]


async def test_a_rewards_call_to_the_endpoint_is_served_and_not_trained_on(
    play_agent, learner, monkeypatch
):
    async def agent(task, endpoint):
        await say(endpoint.base_url, endpoint.api_key, HI)
        return endpoint

    async def grade(task, endpoint):
        return float(await say(endpoint.base_url, endpoint.api_key, JUDGE) == "Judge")

    monkeypatch.setattr(own, "grade", grade, raising=False)
    await play_agent(agent, GRADED, *TRAIN)
    [group] = learner.groups
    assert [(one.reward, len(one.samples)) for one in group] == [(1, 1), (1, 1)]


async def test_a_reward_that_reads_another_episodes_key_adds_no_step_to_it(play_agent, monkeypatch):
    started = []
    both_started = anyio.Event()
    graded = anyio.Event()

    async def agent(task, endpoint):
        os.environ.update(OPENAI_BASE_URL=endpoint.base_url, OPENAI_API_KEY=endpoint.api_key)
        started.append(endpoint)
        if len(started) == 2:
            both_started.set()
        await say(endpoint.base_url, endpoint.api_key, HI)
        await (both_started if endpoint is started[0] else graded).wait()
        return ""

    async def grade(task, answer):
        verdict = await say(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], JUDGE)
        graded.set()
        return float(verdict == "Judge")

    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "")  # so that it is restored
    monkeypatch.setattr(own, "grade", grade, raising=False)
    episodes = await play_agent(agent, GRADED)
    assert [(one.reward, [step.reply for step in one.steps]) for one in episodes] == [
        (1, ["Hi"])
    ] * 2
