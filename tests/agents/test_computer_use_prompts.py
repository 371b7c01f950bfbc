"""The prompts and settings of the three computer-use agents, and their episodes."""

import json
from types import SimpleNamespace

import anyio
import pytest
from msgspec.structs import replace
from support.fake_env import Hooks
from support.formats import KINDS, agent_for, config_for, json_call, typing, write, xml_call
from support.osworld import DATA, needs_data
from support.runs import game_config, stored_episodes

import dart
from dart._support.images import plain_png, png_size
from dart._support.reasoning import split_reasoning
from dart.agents import as_shown, create_agent, images_in
from dart.agents._unsampled import unsampled_step
from dart.config._fingerprint import training_conditions
from dart.learn._pool import pool_key
from dart.records import Action, Image, Observation, Task
from dart.rollout._evaluations import eval_fingerprint
from dart.testing import completion

SCREEN = Observation("Rename the file.", screenshot=plain_png(64, 32))


def prompts_of(agent, replies, *, is_inline=True):
    """Each step's prompt. A server gives reasoning inline, or apart from the reply."""
    history = []
    for number, written in enumerate(replies):
        screenshot = Image(str(number), 64, 32)
        reasoning, rest = split_reasoning(written)
        step = unsampled_step(
            agent.prompt(SCREEN, screenshot, history), written if is_inline else rest
        )
        actions = agent.parse(step.reply, SCREEN)
        history.append(replace(step, screenshot=screenshot, actions=actions, reasoning=reasoning))
    return [step.prompt for step in history]


def shown(prompt):
    return [int(image.sha256) for image in images_in(prompt)]


def text_of(message):
    return "".join(part for part in message.parts if isinstance(part, str))


def test_json_history_slides_and_lists_the_steps_that_fell_out(tmp_path):
    replies = [f"Action: Step {n}.\n{typing('qwen-json', 'a')}" for n in range(7)]
    prompt = prompts_of(agent_for(tmp_path, "qwen-json"), replies)[-1]
    task = "Task: Rename the file.\n\nEarlier steps:\n1. Step 0.\n2. Step 1."
    assert shown(prompt) == [2, 3, 4, 5, 6]
    assert prompt[1].parts == (Image("2", 64, 32), task)
    assert [text_of(message) for message in prompt[2::2]] == replies[2:6]
    assert [text_of(message) for message in prompt[3::2]] == [""] * 4


@pytest.mark.parametrize(
    ("kind", "settings", "oldest"),
    [
        ("qwen-xml", [], [0] * 20 + [10] * 10 + [20]),
        ("qwen-xml", ["agent.max_images=3"], [0, 0, 0, 3, 3, 3, 6]),
        ("pyautogui", [], [0] * 10 + [8] * 8 + [16]),
    ],
)
def test_old_screenshots_fold_and_their_replies_stay(tmp_path, kind, settings, oldest):
    replies = [f"Why {n}.</think>{typing(kind, 'a')}" for n in range(len(oldest))]
    prompts = prompts_of(agent_for(tmp_path, kind, *settings), replies)
    assert [shown(prompt) for prompt in prompts] == [
        list(range(first, step + 1)) for step, first in enumerate(oldest)
    ]
    assert [one.reasoning for one in prompts[-1][2::2]] == [
        f"Why {n}." for n in range(len(oldest) - 1)
    ]
    assert isinstance(prompts[0][1].parts[0], Image) == (kind == "qwen-xml")


@pytest.mark.parametrize("most", [0, 2, 6])
def test_the_task_stays_when_old_turns_go(tmp_path, most):
    window = ["agent.max_images=4", "agent.drop_images=2", f"agent.max_texts={most}"]
    prompts = prompts_of(agent_for(tmp_path, "qwen-xml", *window), [typing("qwen-xml", "a")] * 14)
    assert max(len(prompt[2::2]) for prompt in prompts) == most
    assert all("Task: Rename the file." in text_of(prompt[1]) for prompt in prompts)


# Like Qwen3.5's, it drops the reasoning of replies that come before the last real user message.
TEMPLATE = """
{%- macro body(message) -%}
  {%- for part in message.content -%}{{ part.text or "<image " ~ part.name ~ ">" }}{%- endfor -%}
{%- endmacro -%}
{%- set last = namespace(query=0) -%}
{%- for message in messages -%}
  {%- set text = body(message) | trim -%}
  {%- set is_response = text.startswith("<tool_response>") and text.endswith("</tool_response>") -%}
  {%- if message.role == "user" and not is_response -%}
    {%- set last.query = loop.index -%}
  {%- endif -%}
{%- endfor -%}
{%- for message in messages -%}
  {{ "<|im_start|>" ~ message.role ~ "\\n" }}
  {%- if message.role == "assistant" and loop.index > last.query -%}
    {{ "<think>\\n" ~ (message.reasoning | trim) ~ "\\n</think>\\n\\n" }}
  {%- endif -%}
  {{ (body(message) | trim) ~ "<|im_end|>\\n" }}
{%- endfor -%}
{{ "<|im_start|>assistant\\n<think>\\n" ~ ("" if enable_thinking else "\\n</think>\\n\\n") }}
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen-xml", "pyautogui"])
@pytest.mark.parametrize("thinking", ["off", "inline", "apart"])
def test_the_steps_between_two_folds_merge_into_one_sample(tmp_path, kind, thinking):
    from dart.learn.trainer._packing import _chains
    from dart.testing._tiny_models import byte_tokenizer

    tokenizer = byte_tokenizer([], image="")
    calls = [typing(kind, f"{n}\n") for n in range(9)]
    calls[1] = xml_call({}, "other_tool")  # the note about an invalid step must not part them
    thought = "" if thinking == "off" else "I will type.\n</think>\n\n"
    replies = [f"{thought}Typing.\n\n{call}" for call in calls]
    agent = agent_for(tmp_path, kind, "agent.max_images=4", "agent.drop_images=3")

    def as_sent(message):
        content = [{"text": p} if isinstance(p, str) else {"name": p.sha256} for p in message.parts]
        return {"role": message.role, "content": content, "reasoning": message.reasoning}

    entries = []
    for number, prompt in enumerate(prompts_of(agent, replies, is_inline=thinking == "inline")):
        text = tokenizer.apply_chat_template(
            [*map(as_sent, prompt)],
            chat_template=TEMPLATE,
            tokenize=False,
            enable_thinking=thinking != "off",
        )
        ids = tokenizer.encode(text) + tokenizer.encode(f"{replies[number]}<|im_end|>")
        entries.append((number, SimpleNamespace(keys=ids)))
    chains = sorted([number for number, _ in chain] for chain in _chains(entries))
    assert chains == [[0, 1, 2, 3], [4, 5, 6], [7, 8]]


@pytest.mark.parametrize("kind", KINDS)
def test_the_next_prompt_says_why_a_reply_was_invalid(tmp_path, kind):
    other = {"qwen-json": json_call({}, "search"), "qwen-xml": xml_call({}, "search")}
    replies = [other.get(kind) or write(kind, "search()"), "Hm.", typing(kind, "a"), ""]
    notes = [text_of(prompt[-1]) for prompt in prompts_of(agent_for(tmp_path, kind), replies)]
    assert ["invalid" in note for note in notes] == [False, True, True, False]
    assert '"search"' in notes[1]
    assert "no call" in notes[2]


@pytest.mark.parametrize("kind", KINDS)
def test_the_example_in_dart_s_own_prompt_can_be_read(tmp_path, kind):
    agent = agent_for(tmp_path, kind)
    [system] = prompts_of(agent, [""])[0][0].parts
    screen = Observation("", screenshot=plain_png(1000, 1000))
    assert agent.parse(system, screen) == [Action("click", 40, 25)]


def play(folder, vllm, kind, replies):
    hooks = Hooks()
    hooks.screenshot = plain_png(1000, 500)
    left = list(replies)
    vllm.reply = lambda _: completion(left.pop(0))
    settings = ["tasks.names=one", "rollout.group_size=1", f"rollout.max_steps={len(left)}"]
    config = game_config(folder, vllm, f"agent.kind={kind}", *settings, hooks=hooks)
    assert dart.run(config).episodes.fault == 0
    [episode] = anyio.run(stored_episodes, config)
    return episode


@needs_data
def test_real_replies_give_their_actions_and_other_tools_invalid_steps(tmp_path, vllm, monkeypatch):
    async def act(self, action):
        return False

    monkeypatch.setattr("support.fake_env._Round.act", act)
    lines = (DATA / "qwen-json-replies.jsonl").read_text().splitlines()
    episode = play(tmp_path, vllm, "qwen-json", [json.loads(line)["reply"] for line in lines])
    typed = [Action("type", text="mPLUG-Owl3")]
    actions = [[], typed, *[[]] * 6, [Action("click", 596, 314)], [Action("finished")]]
    assert [step.actions for step in episode.steps] == actions
    told = ["There is no tool" in text_of(step.prompt[-1]) for step in episode.steps[1:]]
    assert told == [not one for one in actions[:-1]]
    assert episode.ending == "finished"


def test_the_environment_is_given_an_answer(tmp_path, vllm, monkeypatch):
    given = []

    async def act(self, action):
        given.append(action)
        return False

    monkeypatch.setattr("support.fake_env._Round.act", act)
    episode = play(tmp_path, vllm, "qwen-xml", [xml_call({"action": "answer", "text": "42"}), ""])
    assert given == [Action("answer", text="42")]
    assert (episode.ending, len(episode.steps)) == ("finished", 1)


@pytest.mark.parametrize(
    ("limit", "size"),
    [(1920 * 1088, (1920, 1080)), (1920 * 1080, (1920, 1056)), (1_000_000, (1312, 736))],
)
def test_a_screenshot_is_shrunk_to_multiples_of_32(tmp_path, limit, size):
    config = config_for(tmp_path, "qwen-json", f"policy.max_pixels={limit}")
    observation = as_shown(config, Observation("", screenshot=plain_png(1920, 1080)))
    assert png_size(observation.screenshot) == size


@pytest.mark.parametrize("kind", [*KINDS, "plain"])
def test_the_user_s_system_prompt_is_sent_as_it_is(tmp_path, kind):
    prompt = 'Be {brief}, "${HOME}" \\n 你好\n'
    (tmp_path / "prompt.txt").write_text(prompt)
    from_file = agent_for(tmp_path, kind, "agent.options.system_prompt_file=prompt.txt")
    from_text = agent_for(tmp_path, kind, "agent.options.system_prompt=Be brief.")
    assert prompts_of(from_file, [""])[0][0].parts == (prompt,)
    assert prompts_of(from_text, [""])[0][0].parts == ("Be brief.",)


def test_what_the_prompt_s_file_holds_counts_in_every_fingerprint(tmp_path):
    def fingerprints(name, prompt):
        (tmp_path / name).write_text(prompt)
        config = config_for(tmp_path, "qwen-xml", f"agent.options.system_prompt_file={name}")
        (tmp_path / name).unlink()  # it is read once
        create_agent(config)
        evaluation = eval_fingerprint(config, [Task("a")])
        return evaluation, training_conditions(config), pool_key(config, "a")

    first = fingerprints("a.txt", "One.")
    assert fingerprints("b.txt", "One.") == first
    assert all(old != new for old, new in zip(first, fingerprints("a.txt", "Two."), strict=True))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        (["grid=0"], "has grid = 0. Use a whole number"),
        (["scroll_unit=lines"], 'Use "notches" or "pixels"'),
        (["image_multiple=0.5"], "has image_multiple = 0.5"),
        (["gird=1"], "Did you mean grid?"),
        (["system_prompt=1"], "Give text in quotes"),
        (["system_prompt=a", "system_prompt_file=b"], "Keep one"),
        (["system_prompt_file=gone.txt"], "gone.txt: cannot be read"),
        (["system_prompt_file=empty.txt"], "empty.txt: is empty"),
        (["system_prompt_file=agent.py"], "Copy its prompt into a text file"),
    ],
)
def test_a_wrong_option_is_refused(tmp_path, options, problem):
    (tmp_path / "empty.txt").write_text("\n")
    with pytest.raises(dart.ConfigError) as caught:
        config_for(tmp_path, "pyautogui", *(f"agent.options.{option}" for option in options))
    assert "agent.options" in str(caught.value)
    assert problem in str(caught.value)
