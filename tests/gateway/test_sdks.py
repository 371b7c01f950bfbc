"""Agents on the real openai-agents, pydantic-ai and anthropic packages.

The packages take seconds to import, so each is imported only by the agent that uses it.
"""

import importlib
import json

import pytest
from support.own import ADD_CALL, own_config

import dart
from dart.testing import completion
from dart.testing._server import LoopbackServer

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
TRAIN = ["train.groups_per_update=1", "eval.episodes=0", "data.drop_no_signal=false"]
COMMAND = """
import json
from agents import Agent, Runner, function_tool
from anthropic import Anthropic

@function_tool
def add(a: int, b: int) -> int:
    return a + b

first = Runner.run_sync(Agent(name="adder", tools=[add]), "2+3?").final_output
asked = [{"role": "user", "content": "2+3?"}, {"role": "assistant", "content": first}]
asked.append({"role": "user", "content": "Sure?"})
second = Anthropic().messages.create(model="any", max_tokens=9, messages=asked).content[-1].text
print(json.dumps({"reward": float(first == second == "It is 5.")}))
"""


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture(autouse=True)
def outside(monkeypatch):
    """A proxy that takes whatever is not for loopback, and lets nothing through."""
    reached = []

    def refuse(request):
        reached.append(request.path)
        return 403, "No."

    proxy = LoopbackServer(refuse)
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        value = "127.0.0.1" if name == "no_proxy" else proxy.url
        monkeypatch.setenv(name, value)
        monkeypatch.setenv(name.upper(), value)
    yield
    proxy.close()
    assert reached == []


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def openai_agents(endpoint, streams):
    import agents
    from openai import AsyncOpenAI

    agents.set_tracing_disabled(True)
    async with AsyncOpenAI(**vars(endpoint)) as client:
        model = agents.OpenAIResponsesModel("any", client)
        agent = agents.Agent("adder", model=model, tools=[agents.function_tool(add)])
        if not streams:
            return (await agents.Runner.run(agent, "2+3?")).final_output
        result = agents.Runner.run_streamed(agent, "2+3?")
        async for _ in result.stream_events():
            pass
        return result.final_output


async def pydantic_ai(endpoint, streams):
    from openai import AsyncOpenAI
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    async with AsyncOpenAI(**vars(endpoint)) as client:
        model = OpenAIResponsesModel("any", provider=OpenAIProvider(openai_client=client))
        agent = Agent(model, tools=[add])
        if not streams:
            return (await agent.run("2+3?")).output
        async with agent.run_stream("2+3?") as result:
            return await result.get_output()


async def anthropic(endpoint, streams):
    from anthropic import AsyncAnthropic, beta_async_tool

    @beta_async_tool
    async def add(a: int, b: int) -> str:
        """Add two numbers."""
        return str(a + b)

    async with AsyncAnthropic(**vars(endpoint)) as client:
        asked = {"model": "any", "messages": [{"role": "user", "content": "2+3?"}]}
        assert (await client.messages.count_tokens(**asked)).input_tokens > 0
        runner = client.beta.messages.tool_runner(
            **asked, max_tokens=99, tools=[add], stream=streams
        )
        reply = await runner.until_done()
        if reply.stop_reason != "end_turn":
            raise RuntimeError(reply.stop_reason)
        return reply.content[-1].text


def think_and_add(request):
    if len(request["messages"]) > 2:
        return completion("<think>\nDone.\n</think>\n\nIt is 5.")
    return completion(f"<think>\nI need add.\n</think>\n\n{ADD_CALL}")


@pytest.fixture(params=[openai_agents, pydantic_ai, anthropic])
def sdk(request):
    """An agent, with its package imported before that could stall an episode."""
    modules = {openai_agents: "agents", pydantic_ai: "pydantic_ai.models.openai"}
    importlib.import_module(modules.get(request.param, "anthropic.resources.beta"))
    return request.param


each_way = pytest.mark.parametrize("streams", [False, True])


@each_way
async def test_an_sdks_agent_calls_a_tool_and_is_trained(play_agent, vllm, learner, sdk, streams):
    async def agent(task, endpoint):
        assert await sdk(endpoint, streams) == "It is 5."
        return 1

    vllm.reply = think_and_add
    episodes = await play_agent(agent, *TRAIN)
    assert learner.groups, episodes[-1].fault
    [group] = learner.groups
    assert [(one.reward, len(one.samples)) for one in group] == [(1, 2), (1, 2)]
    first, second = episodes[-1].steps
    *earlier, called, result = second.prompt
    assert earlier == first.prompt
    assert (called.role, called.parts, called.reasoning) == ("assistant", (), "I need add.")
    [call] = called.tool_calls
    assert (call.name, json.loads(call.arguments)) == ("add", {"a": 2, "b": 3})
    assert (result.role, result.parts, result.tool_call_id) == ("tool", ("5",), call.id)
    assert set(first.tools[0]["function"]["parameters"]["properties"]) == {"a", "b"}


@each_way
async def test_a_cut_reply_that_an_sdk_raises_on_is_scored(play_agent, vllm, sdk, streams):
    async def agent(task, endpoint):
        return await sdk(endpoint, streams) or None

    vllm.reply = lambda _: completion("<think>\nLet me", finish_reason="length")
    [episode] = await play_agent(agent, "agent.spent_reward=-1", "rollout.group_size=1")
    assert (episode.outcome, episode.ending, episode.reward) == ("scored", "max_tokens", -1)


async def test_a_command_needs_no_settings_and_uploads_nothing(
    tmp_path, vllm, learner, monkeypatch
):
    monkeypatch.delenv("OPENAI_AGENTS_DISABLE_TRACING", raising=False)
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "the user's own")
    vllm.reply = think_and_add
    await dart.arun(own_config(tmp_path, vllm, *TRAIN, script=COMMAND))
    [group] = learner.groups
    assert [(one.reward, len(one.samples)) for one in group] == [(1, 3), (1, 3)]
