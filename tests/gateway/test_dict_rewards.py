"""Rewards with named components, and agents that give no reward."""

import json
from collections import Counter
from contextlib import suppress

import pytest
from msgspec.structs import replace
from support import own
from support.own import own_config
from support.runs import stored_episodes

import dart
from dart.gateway._own_reward import is_reward_optional

pytestmark = pytest.mark.anyio
HI = {"messages": [{"role": "user", "content": "Hi"}]}
ASKING = """
import json, os, urllib.request
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, headers))
"""
UNCHANGED = "reward.episode=test_dict_rewards:unchanged"


def unchanged(episode):
    return episode.reward


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


def giving(result, calls=1):
    async def body(post):
        for _ in range(calls):
            await post("/chat/completions", **HI)
        return result

    return body


async def play_command(tmp_path, vllm, line, *overrides):
    once = ("rollout.group_size=1", "rollout.max_attempts=1")
    config = own_config(tmp_path, vllm, *once, *overrides, script=f"{ASKING}print({line!r})")
    with suppress(dart.RemoteError):
        await dart.arun(config)
    [episode] = await stored_episodes(config)
    return episode


async def test_a_function_gives_components_and_step_rewards(play_raw):
    given = {"reward": -1.5, "acc": True, "pred": "7", "step_rewards": [-1, -0.5]}
    episode = await play_raw(giving(given, calls=2))
    assert (episode.reward, episode.scores) == (-1.5, {"acc": 1})
    assert episode.step_rewards == [-1, -0.5]


@pytest.mark.parametrize("key", ["reward", "score"])
async def test_a_command_gives_components(tmp_path, vllm, key):
    episode = await play_command(tmp_path, vllm, json.dumps({key: 2, "short": False, "log": []}))
    assert (episode.reward, episode.scores) == (2, {"short": 0})


@pytest.mark.slow
@pytest.mark.parametrize("process", ["dart", "worker"])
async def test_a_dict_is_an_answer_to_a_separate_reward(play_raw, tmp_path, process):
    (tmp_path / f"dicts_in_{process}.py").write_text(
        "def reward(task, answer):\n"
        "    return {'score': -answer['reward'], 'acc': True, 'pred': object()}\n"
    )
    overrides = (f"agent.reward=dicts_in_{process}:reward", f"agent.reward_process={process}")
    episode = await play_raw(giving({"reward": 3, "other": 1}), *overrides)
    assert (episode.reward, episode.scores) == (-3, {"acc": 1})


@pytest.mark.parametrize("result", [None, "an answer", {"answer": 4}])
async def test_no_reward_is_a_fault_if_nothing_else_scores(play_raw, result):
    episode = await play_raw(giving(result))
    assert (episode.reward, episode.fault["type"]) == (None, "NoReward")


@pytest.mark.parametrize("result", ["an answer", {"answer": 4}])
async def test_no_reward_is_0_if_something_else_scores(play_raw, result):
    episode = await play_raw(giving(result), UNCHANGED)
    assert (episode.outcome, episode.reward) == ("scored", 0)


@pytest.mark.parametrize("result", [None, float("nan"), {"reward": None}, {"score": "high"}])
async def test_a_broken_reward_is_a_fault_even_if_something_else_scores(play_raw, result):
    episode = await play_raw(giving(result), UNCHANGED)
    assert (episode.reward, episode.fault["type"]) == (None, "NoReward")


async def test_an_agent_that_has_given_a_reward_must_always_give_one(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        await own.ask(client)
        return results.pop(0)

    results = [1, "the grader is down", 1]
    monkeypatch.setattr(own, "body", body)
    config = own_config(tmp_path, vllm, UNCHANGED, "env.max_concurrent=1")
    await dart.arun(config)
    assert Counter(one.reward for one in await stored_episodes(config)) == {1: 2, None: 1}


async def test_no_reward_past_the_budget_is_still_the_spent_reward(play_raw):
    episode = await play_raw(giving(None, calls=5), UNCHANGED, "agent.spent_reward=-2")
    assert (episode.ending, episode.reward) == ("max_steps", -2)


async def test_a_command_needs_no_reward_if_something_else_scores(tmp_path, vllm):
    episode = await play_command(tmp_path, vllm, "Done.", UNCHANGED)
    assert (episode.outcome, episode.reward) == ("scored", 0)


def test_a_teacher_still_counts_when_dart_eval_has_removed_it(tmp_path):
    assert not is_reward_optional(own_config(tmp_path, None, text="[train]"))
    config = own_config(tmp_path, None, text='[train]\n[teacher]\nmodel = "large"')
    assert is_reward_optional(replace(config, teacher=None, train=None))
