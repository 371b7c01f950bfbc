"""Reasoning, the chat template's arguments, and templates that lack a system role."""

import json
import re

import anyio
import httpx
import jinja2
import pytest
import transformers
from msgspec.structs import replace
from support import own
from support.learners import trainer
from support.own import ADD, ADD_CALL, HI, ask, own_config
from support.runs import game_config, stored_episodes

import dart
from dart._support.reasoning import split_reasoning
from dart._support.templates import fit_system_messages
from dart._support.tool_calls import Call, split_reply
from dart.agents._unsampled import unsampled_step
from dart.policy.embedded import Start
from dart.policy.embedded._server import _start
from dart.records import Message
from dart.report import export_rows
from dart.report._transcript import Transcript
from dart.store import RunFolder, open_for_reading
from dart.testing import FakeVllm, completion, error
from dart.testing._qwen_templates import QWEN3_5

pytestmark = pytest.mark.anyio
OTHER_CALL = '<tool_call>\n{"name": "add", "arguments": {"a": 7, "b": 7}}\n</tool_call>'
THINKS_WITHOUT_SYSTEM = (
    "{% for m in messages %}{% if m.role == 'system' %}REFUSAL{% else %}"
    "<|im_start|>{{ m.role }}\n{% if m.role == 'assistant' %}"
    "<think>\n{{ m.reasoning_content or '' }}\n</think>\n\n{% endif %}"
    "{% for part in m.content %}{{ part.text }}{% endfor %}<|im_end|>\n{% endif %}{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is false %}{{ '\\n' }}</think>\n\n{% endif %}{% endif %}"
)


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Templated(FakeVllm):
    """Its prompts' ids are what `render` makes of a request, as bytes."""

    def __init__(self, render):
        super().__init__()
        self._render = render

    def answer(self, path, body):
        status, reply = super().answer(path, body)
        if "messages" not in body:
            return status, reply
        prompt = self._render(body)
        if prompt is None:
            return error(400, "System role not supported")
        return status, reply | {"prompt_token_ids": [*prompt.encode()]}


def spelled(request):
    return json.dumps([request["messages"], request.get("tools")])


def parsed_by_server(whole):
    """What vLLM gives with a tool parser and no reasoning parser."""
    pieces = [*re.split(r"(</?tool_call>|</?think>)", whole), "<|im_end|>"]
    tokens = [{"token": "token_id:7", "logprob": -1, "bytes": [*one.encode()]} for one in pieces]
    message = {"content": whole}
    try:
        written = [json.loads(one) for one in re.findall("<tool_call>([^<]*)", whole)]
        functions = [one | {"arguments": json.dumps(one["arguments"])} for one in written]
        calls = [{"id": "a", "type": "function", "function": one} for one in functions]
        message = {"content": whole.partition("<tool_call>")[0], "tool_calls": calls}
    except ValueError:
        pass
    return completion(
        "", message=message, token_ids=[7] * len(tokens), logprobs={"content": tokens}
    )


async def play(tmp_path, server, monkeypatch, body, *overrides):
    monkeypatch.setattr(own, "body", body)
    config = own_config(tmp_path, server, *overrides)
    events = []
    await dart.arun(config, on_event=events.append)
    return (await stored_episodes(config))[0].steps[0], [event.message for event in events]


@pytest.mark.parametrize(
    ("reply", "reasoning", "rest"),
    [
        ("<think>\nHm.\n</think>\n\nYes.\n", "Hm.", "Yes.\n"),
        ("Hm.\n</think>\n\nYes.", "Hm.", "Yes."),
        (" <think>Never closed", "Never closed", ""),
        ("Tags such as <think> open it.", "", "Tags such as <think> open it."),
        ("<tool_call>type </think></tool_call>", "", "<tool_call>type </think></tool_call>"),
        ('<tool_call>{"a": "</think>"}', "", '<tool_call>{"a": "</think>"}'),
        ('[type(text="</think>")]', "", '[type(text="</think>")]'),
        ('Hm.</think>[type(text="a")]', "Hm.", '[type(text="a")]'),
        ("A <tool_call> next</think><tool_call>", "A <tool_call> next", "<tool_call>"),
    ],
)
def test_where_reasoning_ends(reply, reasoning, rest):
    assert split_reasoning(reply) == (reasoning, rest)


@pytest.mark.parametrize("parser", ["dart", "server"])
@pytest.mark.parametrize(
    ("ending", "reply", "made"),
    [
        ("", f"<think>{OTHER_CALL}</think>\n{ADD_CALL}", 1),
        ("<think>\n", f"Perhaps {OTHER_CALL}\n</think>\n{ADD_CALL}", 1),
        ("<think>\n", f"I write <tool_call> next.\n</think>\n{ADD_CALL}", 1),
        ("", f"<think>{OTHER_CALL}</think>No need.", 0),
        ("<think>\n", f"Perhaps {OTHER_CALL}", 0),
        ("<think>\n", OTHER_CALL, 0),
        ("</think>\n\n", f"Now. {ADD_CALL}", 1),
    ],
)
async def test_a_call_inside_a_think_block_is_not_made(
    tmp_path, monkeypatch, parser, ending, reply, made
):
    async def body(client, task):
        received.extend((await ask(client, tools=[ADD])).choices[0].message.tool_calls or [])
        return 1

    received = []
    with Templated(spelled) if parser == "server" else FakeVllm() as server:
        server.prompt_ending = ending
        server.reply = lambda _: (
            parsed_by_server(reply) if parser == "server" else completion(reply)
        )
        step, _ = await play(tmp_path, server, monkeypatch, body, "rollout.group_size=1")
    assert [json.loads(call.function.arguments) for call in received] == [{"a": 2, "b": 3}] * made
    assert ("<tool_call>" in step.reasoning) == (ending != "</think>\n\n")


@pytest.mark.parametrize(
    "reply",
    [
        "Perhaps <bash>rm notes.txt</bash>",
        "Perhaps\n```python\npyautogui.click(1, 2)\n```",
        "Perhaps <function=left_click></function>",
        'Perhaps\n{"name": "computer_use", "arguments": {}}',
    ],
)
async def test_no_form_of_a_call_leaves_an_open_think_block(tmp_path, vllm, monkeypatch, reply):
    async def body(client, task):
        await ask(client)
        return 1

    vllm.prompt_ending = "<think>\n"
    vllm.reply = lambda _: completion(reply)
    step, _ = await play(tmp_path, vllm, monkeypatch, body, "rollout.group_size=1")
    assert split_reasoning(step.reply) == (reply, "")


def test_a_transcript_knows_a_reply_that_comes_back_with_its_reasoning_apart(tmp_path):
    asked = [Message("system", ("Be brief.",)), Message("user", ("Hi",))]
    again = [*asked, Message("assistant", ("Hello.",), reasoning="Hm."), asked[1]]
    transcript = Transcript(RunFolder(tmp_path))
    transcript.step(replace(unsampled_step(asked, "Hm.\n</think>\n\nHello."), reasoning="Hm."))
    second = replace(unsampled_step(again, "Yes."), reasoning="Yes")
    assert "(the first 3 messages are as above)" in transcript.step(second)
    alone = Transcript(RunFolder(tmp_path)).step(second)
    assert "assistant  (reasoning) Hm." in alone
    assert "reasoning  Yes\n" in alone


def test_the_tiny_qwen3_5_writes_a_call_right_after_inline_reasoning():
    call = {"function": {"name": "add", "arguments": {}}}
    said = {"role": "assistant", "content": "Hm.\n</think>", "tool_calls": [call]}
    prompt = jinja2.Template(QWEN3_5).render(messages=[*own.HI, said])
    assert "<think>\nHm.\n</think>\n\n<tool_call>" in prompt


@pytest.mark.parametrize(
    "message",
    [
        {"content": "<think>\nHm.\n</think>\n\ntype a"},
        {"content": "Hm.\n</think>\n\ntype a"},
        {"content": "type a", "reasoning": "Hm."},
        {"content": "type a", "reasoning_content": "Hm."},
    ],
)
async def test_reasoning_is_stored_and_exported_however_it_came(
    tmp_path, vllm, monkeypatch, message
):
    async def body(client, task):
        await ask(client)
        return 1

    pyarrow = pytest.importorskip("pyarrow.parquet")
    vllm.reply = lambda _: completion("", message=message)
    await play(tmp_path, vllm, monkeypatch, body)
    async with open_for_reading(tmp_path / "run") as reader:
        await export_rows(reader, tmp_path / "all.parquet", "parquet")
        await export_rows(reader, tmp_path / "chats.jsonl", successes=True)
    [step, *_] = pyarrow.read_table(tmp_path / "all.parquet").to_pylist()[0]["steps"]
    assert (step["reasoning"], step["reply"]) == ("Hm.", message["content"])
    chat = json.loads((tmp_path / "chats.jsonl").read_text().splitlines()[0])
    assert chat["messages"][-1]["content"] == "<think>\nHm.\n</think>\n\ntype a"


async def test_the_templates_arguments_are_sent_and_an_unread_one_is_named(tmp_path, monkeypatch):
    def render(request):
        return spelled(request) + str(request["chat_template_kwargs"]["enable_thinking"])

    async def body(client, task):
        await ask(client)
        return 1

    setting = "policy.template={ enable_thinking = true, enable_tinking = false }"
    with Templated(render) as server:
        _, told = await play(tmp_path, server, monkeypatch, body, setting)
    sent = server.requests[0]["chat_template_kwargs"]
    assert sent == {"enable_thinking": True, "enable_tinking": False}
    assert sum("policy.template has enable_tinking, which" in one for one in told) == 1


def test_an_argument_that_is_darts_own_is_refused(tmp_path, vllm):
    with pytest.raises(dart.ConfigError, match="cannot have add_generation_prompt"):
        game_config(tmp_path, vllm, "policy.template={ add_generation_prompt = false }")


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("refuses", [("user", "A\n\nB\n\nHi\n\nC")]),
        ("drops", [("user", "A\n\nB\n\nHi\n\nC")]),
        ("refuses a later one", [("system", "A\n\nB"), ("user", "Hi\n\nC")]),
        ("takes all", [("system", "A"), ("system", "B"), ("user", "Hi"), ("system", "C")]),
    ],
)
async def test_a_system_message_reaches_any_template(tmp_path, monkeypatch, template, expected):
    def render(request):
        messages = request["messages"]
        if template == "drops":
            return json.dumps([one for one in messages if one["role"] != "system"])
        unwanted = {"refuses": messages, "refuses a later one": messages[1:]}.get(template, [])
        return None if any(one["role"] == "system" for one in unwanted) else json.dumps(messages)

    async def body(client, task):
        a, b, c = ({"role": "system", "content": text} for text in "ABC")
        await ask(client, [a, b, *HI, c])
        return 1

    with Templated(render) as server:
        await play(tmp_path, server, monkeypatch, body)
    sent = server.requests[0]["messages"]
    assert [(one["role"], one["content"][0]["text"]) for one in sent] == expected


def test_a_system_message_before_an_assistants_becomes_a_turn_of_its_own():
    messages = [Message("system", ("A",)), Message("assistant", ("B",))]
    assert fit_system_messages(messages, "nowhere", Message) == [
        Message("user", ("A",)),
        messages[1],
    ]


@pytest.mark.parametrize("refusal", ["{{ raise_exception('No system role') }}", ""])
@pytest.mark.parametrize("thinks", [True, False])
async def test_the_embedded_server_and_the_learner_write_what_the_template_does(
    tmp_path, refusal, thinks
):

    model = dart.testing.write_tiny_qwen(tmp_path / "model")
    (model / "chat_template.jinja").write_text(THINKS_WITHOUT_SYSTEM.replace("REFUSAL", refusal))
    arguments = {"enable_thinking": thinks}
    opening = "<|im_start|>user\nBe brief.\n\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n"
    expected = opening if thinks else f"{opening}\n</think>\n\n"
    reply = "<think>\nHm.\n</think>\n\nYes." if thinks else "Yes."
    decode = transformers.AutoTokenizer.from_pretrained(model).decode

    prompt = [Message("system", ("Be brief.",)), Message("user", ("Hi",))]
    [sample] = trainer(model, folder=tmp_path).tokenize([(prompt, reply)], arguments).samples
    assert decode(list(sample.prompt)) == expected
    assert decode(sample.reply) == reply.removeprefix("<think>\n") + "<|im_end|>"

    messages = [{"role": "system", "content": "Be brief."}, *HI]
    request = {"model": str(model), "messages": messages, "max_tokens": 1}
    async with anyio.create_task_group() as tasks:
        port = (await _start(tasks, Start(str(model), "cpu", {}, "key"))).port
        options = {"headers": {"authorization": "Bearer key"}, "trust_env": False}
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", **options) as client:
            request["chat_template_kwargs"] = arguments
            answer = await client.post("/v1/chat/completions", json=request)
            tokens = answer.json()["prompt_token_ids"]
            answer = await client.post("/detokenize", json={"tokens": tokens})
        tasks.cancel_scope.cancel()
    assert answer.json()["prompt"] == expected


async def test_an_xml_call_is_made_though_the_server_reads_only_json(tmp_path, monkeypatch):
    async def body(client, task):
        await ask(client, tools=[ADD])
        return 1

    reply = "<tool_call>\n<function=add>\n<parameter=a>\n2\n</parameter>\n</function>\n</tool_call>"
    with Templated(spelled) as server:
        server.reply = lambda _: parsed_by_server(reply)
        step, _ = await play(tmp_path, server, monkeypatch, body)
    assert [(call.name, call.arguments) for call in step.tool_calls] == [("add", '{"a": "2"}')]


def test_an_xml_calls_values_take_the_types_of_its_schema():
    kinds = {"text": "string", "count": "integer", "flag": "boolean", "items": "array"}
    properties = {name: {"type": kind} for name, kind in kinds.items()}
    properties["maybe"] = {"anyOf": [{"type": "number"}, {"type": "null"}]}
    tool = {"function": {"name": "f", "parameters": {"properties": properties}}}
    values = {"text": "[1]\n", "count": "many", "flag": "True", "items": '["a"]', "maybe": "None"}
    elements = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    reply = f"Sure.\n<tool_call>\n<function=f>\n{elements}</function>\n</tool_call>"
    expected = {"text": "[1]\n", "count": "many", "flag": True, "items": ["a"], "maybe": None}
    assert split_reply(reply, "qwen3_xml", [tool]) == ("Sure.", [Call("f", expected)])
    cut = reply.removesuffix("</parameter>\n</function>\n</tool_call>")
    assert split_reply(cut, "qwen3_xml", [tool]) == (cut, [])
