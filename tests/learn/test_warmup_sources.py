"""What the warm-up reads, and what it refuses."""

import base64
import io
import json

import pytest
import structlog
import transformers
from PIL import Image as Pillow
from support import own
from support.fake_env import Hooks
from support.learners import trainer
from support.runs import game_config, png, stored_episodes

import dart
import dart.testing
from dart.learn.warmup import gather_demonstrations, read_sources
from dart.records import Image, Message, Task, ToolCall
from dart.report import export_dart_gui, export_rows
from dart.store import RunFolder, open_for_reading
from dart.tasks import TaskSplit, split_tasks, table_tasks
from dart.testing import completion

pytestmark = pytest.mark.anyio
TASKS = TaskSplit((Task("one"),), (Task("one"), Task("two")))


def user(content):
    return {"role": "user", "content": content}


def assistant(content, **more):
    return {"role": "assistant", "content": content, **more}


async def gathered(config):
    log = structlog.wrap_logger(structlog.ReturnLogger())
    return await gather_demonstrations(config, TASKS, RunFolder(config.run.dir), None, log)


@pytest.fixture
def read(tmp_path):
    async def read(*rows):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / "chats.jsonl").write_text("\n".join(lines))
        return await gathered(game_config(tmp_path, None, "train.kl=0", "warmup.data=chats.jsonl"))

    return read


async def test_every_reply_of_a_chat_is_learned_unless_its_weight_is_0(read):
    chat = [user("1"), assistant("A"), user("2"), assistant("B", weight=0), user("3")]
    found = await read(
        {"messages": [*chat, assistant("C", reasoning_content="Hm.")]},
        {"prompt": "4", "completion": "D"},
        {"prompt": chat, "completion": [assistant("E")]},
    )
    assert [(len(one.prompt), one.reply) for one in found] == [
        (1, "A"),
        (5, "<think>\nHm.\n</think>\n\nC"),
        (1, "D"),
        (5, "E"),
    ]


async def test_an_image_is_the_same_however_it_is_given(read, tmp_path):
    (tmp_path / "a.png").write_bytes(png())
    url = f"data:image/png;base64,{base64.b64encode(png()).decode()}"
    ask = {"type": "text", "text": "What?"}
    questions = [
        {"messages": [user("<image>What?")], "images": ["a.png"]},
        {"messages": [user([{"type": "image"}, ask])], "images": [str(tmp_path / "a.png")]},
        {"messages": [user([{"type": "image", "image": "a.png"}, ask])]},
        {"messages": [user([{"type": "image_url", "image_url": {"url": url}}, ask])]},
    ]
    found = await read(
        *(row | {"messages": [*row["messages"], assistant("A")]} for row in questions)
    )
    folder = RunFolder(tmp_path / "run")
    image = folder.name_image(png())
    assert [one.prompt for one in found] == [[Message("user", (image, "What?"))]] * 4
    assert folder.image_path(image.sha256).read_bytes() == png()


async def test_a_photograph_is_converted_and_shrunk(tmp_path):
    Pillow.new("RGB", (800, 600), "red").save(file := io.BytesIO(), "JPEG")
    (tmp_path / "a.jpg").write_bytes(file.getvalue())
    row = {"messages": [user("<image>"), assistant("A")], "images": ["a.jpg"]}
    (tmp_path / "chats.jsonl").write_text(json.dumps(row))
    settings = ["train.kl=0", "warmup.data=chats.jsonl", "policy.max_pixels=120000"]
    [found] = await gathered(game_config(tmp_path, None, *settings))
    [image] = found.prompt[0].parts
    assert isinstance(image, Image)
    assert (image.width, image.height) == (392, 280)


GOOD = {"messages": [user("Hi"), assistant("Hello")]}
BAD_CALL = {"function": {"name": "add", "arguments": "[1]"}}


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("{'messages': []}", "is not JSON .* for each chat"),
        ("[1]", "is not a chat"),
        ({"conversations": []}, 'neither "messages" nor'),
        ({"messages": [{"role": "gpt", "content": "A"}]}, r"'gpt' - at `\$.messages\[0\].role`"),
        ({"messages": [user("Hi")]}, "no reply of the assistant"),
        ({"messages": [user("\ud800"), assistant("A")]}, "half of a character"),
        (GOOD | {"images": ["a.png"]}, "more images than places"),
        ({"messages": [user([{"type": "image"}]), assistant("A")]}, "more places for images"),
        ({"messages": [user("<image>"), assistant("A")], "images": ["no.png"]}, "no.png: No such"),
        ({"messages": [user("<image>"), assistant("A")], "images": ["chats.jsonl"]}, "no PNG"),
        ({"messages": [user("<image>"), assistant("A")], "images": ["http://a/b"]}, "an address"),
        ({"messages": [user("Hi"), assistant("", tool_calls=[BAD_CALL])]}, "no JSON object"),
    ],
)
async def test_a_bad_row_is_refused_with_its_line(read, row, words):
    with pytest.raises(dart.ConfigError, match=rf"chats.jsonl:2: .*{words}"):
        await read(GOOD, row)


async def test_a_source_with_nothing_to_learn_says_why(read):
    with pytest.raises(dart.ConfigError, match=r"nothing to learn.*1 of tasks that are held out"):
        await read(GOOD | {"task_id": "two"})


@pytest.mark.slow
async def test_a_success_is_learned_without_its_invalid_steps(tmp_path, vllm):
    replies = iter(["Hm.", "type a"] * 8)
    vllm.reply = lambda _: completion(next(replies))
    await dart.arun(game_config(tmp_path, vllm, "run.dir=earlier", "env.max_concurrent=1"))
    found = await gathered(game_config(tmp_path, vllm, "train.kl=0", "warmup.data=earlier"))
    assert [one.reply for one in found] == ["type a"] * 4


def chats(config):
    yield {"prompt": "Seed?", "completion": str(config.run.seed)}


async def test_a_generator_gives_chats(tmp_path):
    settings = ["train.kl=0", f"warmup.generator={__name__}:chats", "run.seed=7"]
    [found] = await gathered(game_config(tmp_path, None, *settings))
    assert (found.prompt, found.reply) == ([Message("user", ("Seed?",))], "7")


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("observe", ["text", "screenshot"])
async def test_a_run_and_each_of_its_exports_give_the_same(tmp_path, vllm, observe):
    hooks = Hooks()
    hooks.screenshot = png() if observe == "screenshot" else None
    settings = [f"env.observe={observe}", "rollout.group_size=8"]
    earlier = game_config(tmp_path, vllm, *settings, "run.dir=earlier", hooks=hooks)
    await dart.arun(earlier)
    wins = [one for one in await stored_episodes(earlier) if one.reward and one.task_id == "one"]
    assert 0 < len(wins) < 8
    async with open_for_reading(earlier.run.dir) as reader:
        await export_dart_gui(reader, tmp_path / "folders")
        for format in ("jsonl", "parquet"):
            await export_rows(reader, tmp_path / f"chats.{format}", format, successes=True)
            await export_rows(reader, tmp_path / f"attempts.{format}", format)

    async def read(source):
        more = ["train.kl=0", f"warmup.data={source}", f"run.dir=from-{source}"]
        return await gathered(game_config(tmp_path, vllm, *settings, *more))

    sources = ["earlier", "chats.jsonl", "chats.parquet"]
    if hooks.screenshot:
        sources.append("folders")
        with pytest.raises(dart.ConfigError, match="names screenshots, which this export does not"):
            await read("attempts.jsonl")
    else:
        sources += ["attempts.jsonl", "attempts.parquet"]
    for source in sources:
        found = [(one.prompt, one.reply) for one in await read(source)]
        assert found == [(one.steps[0].prompt, "type a") for one in wins], source
        assert len(list(tmp_path.glob(f"from-{source}/blobs/*/*"))) == bool(hooks.screenshot)


@pytest.mark.slow
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_pool_takes_an_own_agents_run_with_its_tool_calls(
    tmp_path, vllm, learner, monkeypatch
):
    async def body(client, task):
        reply = await own.ask(client, tools=[own.ADD])
        return float(bool(reply.choices[0].message.tool_calls))

    monkeypatch.setattr(own, "body", body)
    vllm.reply = lambda _: completion(own.ADD_CALL)
    await dart.arun(own.own_config(tmp_path, vllm, "run.dir=earlier"))
    vllm.reply = lambda _: completion("No.")
    pool = ["train.kl=0", "data.pool=true", "data.pool_from=earlier", "eval.episodes=0"]
    summary = await dart.arun(own.own_config(tmp_path, vllm, *pool))
    assert summary.pool_episodes == 1
    for [(_, reply)] in learner.tokenized:
        call = json.loads(reply.removeprefix("<tool_call>").removesuffix("</tool_call>"))
        assert call == {"name": "add", "arguments": {"a": 2, "b": 3}}


@pytest.mark.slow
def test_tools_are_tokenized_as_transformers_does(tmp_path):
    model = dart.testing.write_tiny_qwen3_vl(tmp_path)
    prompt = [
        Message("user", ("2+3?",)),
        Message("assistant", (), (ToolCall("c", "add", '{"a": 2}'),)),
        Message("tool", ("5",), tool_call_id="c"),
    ]
    [sample] = trainer(model).tokenize([(prompt, "It is 5.")], {}, [[own.ADD]]).samples

    call = {"type": "function", "function": {"name": "add", "arguments": {"a": 2}}}
    chat = [user("2+3?"), assistant("", tool_calls=[call]), {"role": "tool", "content": "5"}]
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    expected = tokenizer.apply_chat_template(
        [*chat, assistant("It is 5.")], tools=[own.ADD], tokenize=False
    )
    assert '"add"' in expected.partition("2+3?")[0]
    assert tokenizer.decode([*sample.prompt, *sample.reply]) == expected.rstrip("\n")


@pytest.mark.parametrize("task_id", [4, "4", " 4"])
async def test_a_held_out_row_is_known_by_its_own_id_although_another_has_it_too(tmp_path, task_id):
    (tmp_path / "test.jsonl").write_text('{"id": 4, "question": "held out"}')
    chats = [
        {"prompt": "a", "completion": "A", "task_id": task_id},
        {"prompt": "b", "completion": "B"},
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    settings = ["train.kl=0", "warmup.data=chats.jsonl", "eval.file=test.jsonl"]
    config = own.own_config(tmp_path, None, *settings, rows=[{"id": 4, "question": "trained on"}])
    tasks = split_tasks(config, table_tasks(config, print))
    [source] = await read_sources(config, tasks, RunFolder(config.run.dir), None)
    assert [one.reply for one in source.demonstrations] == ["B"]


async def test_an_image_under_the_wrong_name_is_not_dropped(read):
    with pytest.raises(dart.ConfigError, match='Write "images"'):
        await read({"prompt": "<image>Where?", "completion": "Here", "image": "a.png"})
