"""Agents that are programs, which know nothing of dart."""

import json
from contextlib import suppress

import anyio
import psutil
import pytest
from support.own import ADD_CALL, last_said, own_config, write_own
from support.runs import run_dart, status, stored_episodes
from support.waiting import until

import dart
from dart.testing import completion, error

pytestmark = pytest.mark.anyio
TRAIN = ["train.groups_per_update=1", "eval.episodes=0", "data.drop_no_signal=false"]
ASKING = """
import json, os, subprocess, sys, time, urllib.request

HEADERS = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"

def ask():
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    return json.load(urllib.request.urlopen(urllib.request.Request(URL, body, HEADERS)))
"""
OPENAI = """
import json, sys
from openai import OpenAI

task, chat = json.load(sys.stdin), OpenAI().chat.completions
asked = {"model": "gpt-4o", "messages": [{"role": "user", "content": task["question"]}]}
whole = chat.create(**asked).choices[0].message.content
streamed = "".join(one.choices[0].delta.content or "" for one in chat.create(**asked, stream=True))
print(json.dumps({"reward": float(whole == streamed == task["question"])}))
"""
LANGCHAIN = """
import json, sys
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI

def add(a: int, b: int) -> int:
    '''Adds two numbers.'''
    return a + b

agent = create_agent(ChatOpenAI(model="gpt-4o"), [add])
said = agent.invoke({"messages": [json.load(sys.stdin)["question"]]})["messages"]
print(json.dumps({"reward": float([one.content for one in said[-2:]] == ["5", "It is 5."])}))
"""


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


def trained(learner):
    return [[(one.reward, len(one.samples)) for one in group] for group in learner.groups]


@pytest.mark.slow
async def test_the_official_client_trains_streaming_and_not(tmp_path, vllm, learner, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", vllm.url)  # which loopback must not go through
    vllm.reply = lambda request: completion(last_said(request))
    rows = [{"question": "Größe? $(id) \"'\n"}]
    await dart.arun(own_config(tmp_path, vllm, *TRAIN, script=OPENAI, rows=rows))
    assert trained(learner) == [[(1, 2), (1, 2)]]


@pytest.mark.slow
async def test_a_langchain_agent_with_a_tool_trains(tmp_path, vllm, learner):
    vllm.reply = lambda asked: completion("It is 5." if len(asked["messages"]) > 2 else ADD_CALL)
    await dart.arun(
        own_config(tmp_path, vllm, *TRAIN, script=LANGCHAIN, rows=[{"question": "2+3"}])
    )
    assert trained(learner) == [[(1, 2), (1, 2)]]


@pytest.mark.slow
def test_zeros_in_an_outage_are_not_scored_and_the_terminal_names_the_503(tmp_path, vllm):
    def fail(_):
        vllm.outage = error(503, "no backend")
        return vllm.outage

    vllm.reply = fail
    script = ASKING + "try: ask()\nexcept BaseException: pass\nprint('{\"reward\": 0}')"
    config = write_own(tmp_path, vllm, script=script, text="run.outage_timeout = 1")
    result = run_dart("run", config, cwd=tmp_path)
    found = status(tmp_path / "run")
    assert (result.returncode, found["episodes"]["scored"], found["success_rate"]) == (1, 0, None)
    assert found["episodes"]["fault"] > 0
    assert "503: no backend" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        ("1 / 0", "AgentCrashed", "ZeroDivisionError"),
        ("print('last words'); os.kill(os.getpid(), 9)", "AgentKilled", "last words"),
        ("print('stuck here'); time.sleep(600)", "AgentHung", "stuck here"),
        ("print('x' * 2**26)", "AgentCrashed", "over 64 MiB"),
        (
            "urllib.request.urlopen(urllib.request.Request(URL, b' ' * 2**26 + b'{}', HEADERS))",
            "BadRequest",
            "over 64 MiB",
        ),
        ("print('asking'); URL += '/x'; ask()", "BadRequest", "output:\nasking"),
        ("print('answer: None')", "NoReward", "answer: None"),
        ("print('{\"reward\": NaN}')", "NoReward", "nan"),
        ("print('{\"reward\": null}')", "NoReward", "no reward"),
        ("sys.exit(os.environ['OPENAI_API_KEY'])", "AgentCrashed", "error:\n***"),
    ],
)
async def test_a_failed_command_is_a_fault_with_the_end_of_its_output(
    tmp_path, vllm, ending, kind, words
):
    limits = "rollout.max_attempts=1", f"agent.timeout={3 if kind == 'AgentHung' else 60}"
    config = own_config(tmp_path, vllm, *limits, script=f"{ASKING}ask()\n{ending}")
    with pytest.raises(dart.RemoteError):
        await dart.arun(config)
    episodes = await stored_episodes(config)
    assert {(one.outcome, one.fault["type"]) for one in episodes} == {("fault", kind)}
    assert words in episodes[0].fault["message"]


@pytest.mark.slow
async def test_a_reward_function_scores_what_the_command_printed(tmp_path, vllm):
    script, rows = f"{ASKING}ask(); print('### ANSWER: 0.667 ###')", [{"result": "2/3"}]
    config = own_config(
        tmp_path, vllm, "agent.reward=dart.calculator:reward", script=script, rows=rows
    )
    assert (await dart.arun(config)).success_rate == 1


async def test_cancelling_ends_a_command_and_its_descendants(tmp_path, vllm):
    script = ASKING + (
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "json.dump([os.getpid(), child.pid], open('new', 'w')); os.rename('new', 'pids')\n"
        "time.sleep(600)"
    )
    config = own_config(tmp_path, vllm, "env.max_concurrent=1", script=script)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(dart.arun, config)
        await until((tmp_path / "pids").exists)
        tasks.cancel_scope.cancel()
    alive = []
    for pid in json.loads((tmp_path / "pids").read_text()):
        with suppress(psutil.NoSuchProcess):
            alive += [pid] * (psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    assert alive == []
    assert [one.outcome for one in await stored_episodes(config)] == ["cancelled"]


@pytest.mark.slow
def test_an_edited_agent_is_evaluated_again(tmp_path, vllm):
    for reward in (1, 0):
        config = write_own(
            tmp_path, vllm, script=f"{ASKING}ask(); print('{{\"reward\": {reward}}}')"
        )
        assert f"{reward:.1%}" in run_dart("eval", config, cwd=tmp_path).stdout.split()
