"""What each dialect reads and writes, with the official clients' types as the reference."""

import base64
import json
import re
import time

import anyio
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter
from support.own import ADD, ADD_CALL, HI, write_own
from support.runs import run_dart
from support.waiting import until

from dart._support.images import plain_png
from dart.gateway import Endpoint
from dart.gateway._faults import BadRequest
from dart.gateway._requests import read_request
from dart.gateway._variables import client_variables
from dart.gateway.dialects import CHAT, MESSAGES, RESPONSES
from dart.records import Message, ToolCall
from dart.testing import completion, error

pytestmark = pytest.mark.anyio
DIALECTS = {"chat/completions": CHAT, "responses": RESPONSES, "messages": MESSAGES}
PNG = base64.b64encode(plain_png(20, 10)).decode()
each_route = pytest.mark.parametrize("route", DIALECTS)


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


def saying(route, messages=HI):
    return {"input" if route == "responses" else "messages": messages}


def read(route, **fields):
    return read_request(json.dumps(saying(route) | fields).encode(), None, DIALECTS[route])


def events_in(reply):
    return [json.loads(data) for data in re.findall(r"^data: (\{.*)$", reply.text, re.MULTILINE)]


def as_history(route, reply):
    if route == "responses":
        return reply["output"]
    if route == "messages":
        return [{"role": "assistant", "content": reply["content"]}]
    return [reply["choices"][0]["message"]]


@each_route
@pytest.mark.parametrize("is_inline", [False, True])
async def test_reasoning_goes_to_the_agent_and_comes_back_once(play_raw, vllm, route, is_inline):
    inline = "<think>\nHm.\n</think>\n\nYes."
    message = {"content": inline} if is_inline else {"content": "Yes.", "reasoning": "Hm."}

    async def body(post):
        first = (await post(route, **saying(route))).json()
        await post(route, **saying(route, [*HI, *as_history(route, first), *HI]))
        return 1

    vllm.reply = lambda _: completion("", message=message)
    first, second = (await play_raw(body)).steps
    turn = Message("assistant", ("Yes.",), reasoning="Hm.")
    if is_inline and route == "chat/completions":
        turn = Message("assistant", (inline,))
    assert second.prompt == [*first.prompt, turn, *first.prompt]


async def test_a_response_and_its_events_have_the_official_types(play_raw, vllm):
    replies = []

    async def body(post):
        tools = [{"type": "function"} | ADD["function"]]
        for stream in (False, True):
            replies.append(await post("responses", input="Hi", tools=tools, stream=stream))
        return 1

    vllm.reply = lambda _: completion("", message={"content": f"So.{ADD_CALL}", "reasoning": "Hm."})
    await play_raw(body)
    whole = Response.model_validate(replies[0].json())
    assert [item.type for item in whole.output] == ["reasoning", "message", "function_call"]
    assert (whole.output_text, whole.usage.total_tokens) == ("So.", 5)
    events = TypeAdapter(list[ResponseStreamEvent]).validate_python(events_in(replies[1]))
    deltas = [event.delta for event in events if event.type.endswith(".delta")]
    assert deltas == ["Hm.", "So.", '{"a": 2, "b": 3}']
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == "response.completed"


@pytest.mark.parametrize("route", ["responses", "messages"])
async def test_images_reach_the_model_from_a_turn_and_from_a_tools_result(play_raw, vllm, route):
    if route == "responses":
        image = {"type": "input_image", "image_url": f"data:image/png;base64,{PNG}"}
        history = [
            {"role": "user", "content": [image]},
            {"type": "function_call", "call_id": "c", "name": "look", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": [image]},
        ]
    else:
        source = {"type": "base64", "media_type": "image/png", "data": PNG}
        image = {"type": "image", "source": source}
        call = {"type": "tool_use", "id": "c", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": [image]}
        history = [
            {"role": "user", "content": [image]},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
        ]

    async def body(post):
        await post(route, **saying(route, history))
        return 1

    shown, called, answered = (await play_raw(body)).steps[0].prompt
    assert [(image.width, image.height) for image in shown.parts] == [(20, 10)]
    assert called.tool_calls == (ToolCall("c", "look", "{}"),)
    assert answered == Message("tool", shown.parts, tool_call_id="c")
    assert json.dumps(vllm.requests[0]).count("data:image/png;base64,") == 2


def test_instructions_and_a_developers_message_make_one_system_prompt():
    items = [{"role": "developer", "content": "Be kind."}, *HI]
    prompt = read("responses", instructions="Be brief.", input=items).prompt
    assert prompt == [Message("system", ("Be brief.", "Be kind.")), Message("user", ("Hi",))]


def test_a_turn_with_a_failed_tool_and_text_becomes_two_messages():
    failed = {"type": "tool_result", "tool_use_id": "c", "content": "no file", "is_error": True}
    turn = {"role": "user", "content": [failed, {"type": "text", "text": "Go on."}]}
    assert read("messages", system=[{"type": "text", "text": "Hi"}], messages=[turn]).prompt == [
        Message("system", ("Hi",)),
        Message("tool", ("Error:", "no file"), tool_call_id="c"),
        Message("user", ("Go on.",)),
    ]


async def test_a_message_names_the_stop_sequence_that_ended_it(play_raw, vllm):
    async def body(post):
        reply = (await post("messages", messages=HI, stop_sequences=["##", "END"])).json()
        return float((reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", "END"))

    tokens = [{"token": text, "logprob": -1, "bytes": [*text.encode()]} for text in ("aE", "ND")]
    vllm.reply = lambda _: completion("a", logprobs={"content": tokens})
    assert (await play_raw(body)).reward == 1
    assert vllm.requests[0]["stop"] == ["##", "END"]


def content(kind, **fields):
    return [{"role": "user", "content": [{"type": kind, **fields}]}]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        ("responses", {"previous_response_id": "r"}, "`previous_response_id`, but .* stores no"),
        ("responses", {"conversation": {"id": "c"}}, "`conversation`, but"),
        ("responses", {"background": True}, "`background`, but"),
        ("responses", {"input": [{"type": "item_reference", "id": "m"}]}, "stores no"),
        ("responses", {"input": content("input_image", file_id="f")}, "`file_id`"),
        ("responses", {"input": content("input_file", file_data="x")}, "'input_file'"),
        ("responses", {"tools": [{"type": "web_search"}]}, "hosted .* 'web_search'"),
        ("responses", {"tool_choice": {"type": "file_search"}}, "hosted .* 'file_search'"),
        ("responses", {"tools": [ADD]}, "without a `name`"),
        ("responses", {"input": []}, "no Responses request"),
        ("messages", {"tools": [{"type": "web_search_20250305", "name": "w"}]}, "hosted"),
        ("messages", {"mcp_servers": [{"name": "m"}]}, "hosted"),
        ("messages", {"container": "c"}, "`container`, but"),
        ("messages", {"messages": content("document", source={"type": "text"})}, "'document'"),
        ("messages", {"messages": content("image", source={"type": "url"})}, "image's address"),
        ("messages", {"messages": HI[0]}, "no Messages request"),
    ],
)
def test_what_the_gateway_lacks_is_refused_in_plain_words(route, fields, words):
    with pytest.raises(BadRequest, match=words):
        read(route, **fields)


@pytest.mark.parametrize("calls", [1, 99])
async def test_an_agent_that_insists_on_a_stored_thread_earns_nothing(play_raw, calls):
    async def body(post):
        await post("messages", messages=HI)
        for _ in range(calls):
            await post("messages", messages=HI, thread={"type": "create"})
        return 0

    episode = await play_raw(body)
    assert (episode.outcome, len(episode.steps)) == ("fault", 1)
    assert "`thread`, but the gateway stores no" in episode.fault["message"]


@each_route
async def test_an_error_has_the_dialects_shape(play_raw, vllm, route):
    replies = []

    async def body(post):
        replies.append(await post(route, {"x-api-key": "wrong"}, **saying(route)))
        replies.append(await post(route, **saying(route)))

    vllm.reply = lambda _: error(400, "This model's maximum context length is 8 tokens.")
    await play_raw(body)
    assert [reply.status_code for reply in replies] == [401, 400]
    stranger, too_long = (reply.json() for reply in replies)
    if route == "messages":
        assert (stranger["type"], stranger["error"]["type"]) == ("error", "authentication_error")
        assert too_long["error"]["message"].startswith("prompt is too long")
    else:
        assert stranger["error"]["code"] == "invalid_api_key"
        assert too_long["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("route", "fields", "template"),
    [
        *[(route, {"chat_template_kwargs": {"a": 1}}, {"a": 1}) for route in DIALECTS],
        ("chat/completions", {"reasoning_effort": "none"}, {"enable_thinking": False}),
        ("responses", {"reasoning": {"effort": "none"}}, {"enable_thinking": False}),
        ("messages", {"thinking": {"type": "disabled"}}, {"enable_thinking": False}),
        ("messages", {"thinking": {"type": "adaptive"}}, {"enable_thinking": True}),
    ],
)
def test_arguments_for_the_template_are_followed(route, fields, template):
    assert read(route, **fields).options.template == template


STRICT = {"type": "function", "function": {"name": "add", "strict": True}}


@pytest.mark.parametrize(
    ("route", "fields", "named"),
    [
        *[(route, {"made_up": 0}, "made_up") for route in DIALECTS],
        *[
            (route, saying(route, [{"role": "assistant", "content": "A"}]), "prefill")
            for route in DIALECTS
        ],
        ("chat/completions", {"continue_final_message": True}, "continue_final_message"),
        ("chat/completions", {"documents": [{"text": "a"}]}, "documents"),
        ("chat/completions", {"skip_special_tokens": False}, "skip_special_tokens"),
        ("chat/completions", {"reasoning_effort": "high"}, "reasoning_effort"),
        ("chat/completions", {"temperature": 0}, "temperature"),
        ("chat/completions", {"messages": [HI[0] | {"name": "Al"}]}, "messages.name"),
        ("chat/completions", {"tools": [STRICT]}, "strict"),
        ("responses", {"text": {"verbosity": "low"}}, "text.verbosity"),
        ("responses", {"text": {"format": {"type": "json_object"}}}, "text.format"),
        ("responses", {"truncation": "auto"}, "truncation"),
        ("responses", {"tool_choice": "required"}, "tool_choice"),
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 9}}, "budget_tokens"),
        ("messages", {"tool_choice": {"type": "tool", "name": "add"}}, "tool_choice"),
    ],
)
def test_a_field_that_is_not_followed_is_named(route, fields, named):
    assert named in read(route, **fields).ask.warnings[0]


@each_route
def test_fields_that_change_nothing_are_not_named(route):
    fields = {"user": "a", "store": False, "documents": None, "skip_special_tokens": True}
    assert read(route, **fields).ask.warnings == []


def test_no_server_is_asked_to_force_a_tools_schema():
    [tool] = read("chat/completions", tools=[STRICT]).options.tools
    assert tool == {"type": "function", "function": {"name": "add"}}


@pytest.mark.slow
def test_a_warning_is_printed_once(tmp_path, vllm):
    script = """
import json, os, urllib.request
body = json.dumps({"messages": [{"role": "user", "content": "Hi"}], "documents": ["a"]}).encode()
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"]}
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
urllib.request.urlopen(urllib.request.Request(url, body, headers))
print('{"reward": 1}')
"""
    result = run_dart("run", write_own(tmp_path, vllm, script=script), cwd=tmp_path)
    assert (result.returncode, len(vllm.requests)) == (0, 2)
    assert (result.stdout + result.stderr).count("The agent's documents is ignored") == 1


def cut_if_short(request):
    if len(request["messages"]) == 1:
        return completion("Let me", finish_reason="length")
    time.sleep(0.1)
    return completion("Done.")


@each_route
@pytest.mark.parametrize("stream", [False, True])
async def test_an_agent_that_fails_of_a_cut_reply_is_scored(play_raw, vllm, route, stream):
    words = {"chat/completions": '"length"', "responses": '"incomplete"', "messages": "max_tokens"}

    async def body(post):
        reply = await post(route, **saying(route), stream=stream)
        if words[route] in reply.text:
            raise RuntimeError("cut")
        return 1

    vllm.reply = cut_if_short
    episode = await play_raw(body, "agent.spent_reward=-1")
    assert (episode.ending, episode.reward, len(episode.steps)) == ("max_tokens", -1, 1)


async def test_a_cut_reply_among_concurrent_calls_is_scored(play_raw, vllm):
    both_sent = anyio.Event()

    async def body(post):
        async def fail_of_cut():
            await both_sent.wait()
            await post("messages", messages=HI)
            raise RuntimeError("cut")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: post("messages", messages=HI * 2))
            tasks.start_soon(fail_of_cut)
            await until(lambda: vllm.requests)
            both_sent.set()

    def reply(request):
        if len(request["messages"]) > 1:
            while len(vllm.requests) < 2:
                time.sleep(0.01)
        return cut_if_short(request)

    vllm.reply = reply
    episode = await play_raw(body, "agent.spent_reward=-1")
    assert (episode.ending, episode.reward, len(episode.steps)) == ("max_tokens", -1, 2)


@pytest.mark.parametrize(("goes_on", "outcome"), [(True, "fault"), (False, "scored")])
async def test_a_cut_reply_excuses_no_later_crash_and_keeps_a_reward(
    play_raw, vllm, goes_on, outcome
):
    async def body(post):
        await post("messages", messages=HI)
        if goes_on:
            await post("messages", messages=HI * 2)
            raise KeyError("a bug")
        return 0.5

    vllm.reply = cut_if_short
    episode = await play_raw(body)
    assert (episode.outcome, episode.reward) == (outcome, None if goes_on else 0.5)


def test_a_commands_variables_replace_credentials_and_keep_the_users_choices(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_AUTH_TOKEN", "own")
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Api-Key: own\nx-team: a")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "0")
    monkeypatch.delenv("ANONYMIZED_TELEMETRY", raising=False)
    variables = client_variables(Endpoint("http://127.0.0.1:1/v1", "key"))
    assert variables["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:1"
    assert variables["ANTHROPIC_API_KEY"] == variables["ANTHROPIC_AUTH_TOKEN"] == "key"
    assert variables["ANTHROPIC_CUSTOM_HEADERS"] == "x-team: a"
    assert variables["ANONYMIZED_TELEMETRY"] == "false"
    assert "OPENAI_AGENTS_DISABLE_TRACING" not in variables
