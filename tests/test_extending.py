"""The examples of docs/extending.md, copied to a folder outside the checkout and run from there."""

import ast
import importlib
import json
import re
import runpy
import tomllib
from itertools import pairwise

import pytest
import torch
import transformers
from support.manual import Page
from support.runs import run_dart, status

from dart.records import Action, Episode, Step
from dart.testing import write_tiny_llama, write_tiny_smolvlm

PAGE = Page("extending")
EXAMPLES = {
    code.title.removesuffix(".py"): (code.text, settings.text)
    for code, settings in pairwise(PAGE.blocks)
    if code.language == "python" and settings.language == "toml" and not settings.title
}
"""Each example's code, and the settings that follow it."""
EXAMPLES["rloo"] = (PAGE.files["rloo.py"], 'train.advantage = "rloo:leave_one_out"')
PUBLIC = ["dart", "dart.agents", "dart.algorithm", "dart.models", "dart.records"]
GAME = '''
import io, random
from contextlib import asynccontextmanager
import PIL.Image
from dart import EnvProvider
from dart.records import Observation

class Game(EnvProvider):
    """The reward is 1 for typing anything but "a", or with `by_chance` a coin's toss."""

    @asynccontextmanager
    async def open(self, task, seed):
        yield Round(self.config, seed)

class Round:
    def __init__(self, config, seed):
        self.config, self.seed, self.typed = config, seed, None

    async def observe(self):
        file = io.BytesIO()
        PIL.Image.effect_noise((64, 48), 90).convert("RGB").save(file, "PNG")
        shown = file.getvalue() if self.config.env.observe == "screenshot" else None
        return Observation("Task", screenshot=shown)

    async def act(self, action):
        self.typed = action.text
        return False

    async def score(self, ending):
        return float(random.random() < 0.5 if self.config.env.options else self.typed != "a")
'''
CONFIG = {
    "run.dir": "run",
    "tasks.names": ["one", "two"],
    "env.kind": "game:Game",
    "policy.model": "./model",
    "policy.max_tokens": 1,
    "rollout.max_steps": 1,
    "rollout.passes": 100,
    "train.learning_rate": 0.005,
    "train.groups_per_update": 2,
}


def write_project(folder, examples, settings):
    """The examples' files, and a config with their settings as the page has them."""
    (folder / "game.py").write_text(GAME)
    settings = CONFIG | settings
    for name in examples:
        code, toml = EXAMPLES[name]
        (folder / f"{name}.py").write_text(code)
        for section, table in tomllib.loads(toml).items():
            for key, value in table.items():
                if key == "options":
                    settings |= {f"{section}.options.{one}": value[one] for one in value}
                else:
                    settings[f"{section}.{key}"] = value
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in settings.items()]
    (folder / "config.toml").write_text("".join(lines))


def run(folder):
    result = run_dart("run", "config.toml", cwd=folder)
    assert result.returncode == 0, result.stderr
    return status(folder / "run")


def exported(folder):
    run_dart("export", "run", "--format", "jsonl", "--out", "episodes.jsonl", cwd=folder)
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


def function(tmp_path, example, name):
    (tmp_path / "example.py").write_text(EXAMPLES[example][0])
    return runpy.run_path(str(tmp_path / "example.py"))[name]


def episode(reward, *actions):
    sampled = {"token_ids": [], "logprobs": [], "prompt_token_ids": [], "policy_version": 0}
    times = {"started_at": 0, "ended_at": 0}
    steps = [
        Step(prompt=[], reply="", finish_reason="stop", actions=one, **sampled, **times)
        for one in actions
    ]
    place = {"task_id": "", "split": "train", "group_id": "", "member": 0, "seed": 0}
    return Episode(id="", reward=reward, steps=steps, started_at=0, **place)


def test_every_example_is_short_and_uses_only_public_names():
    assert {name for name in PAGE.files if name.endswith(".py")} == {
        f"{name}.py" for name in [*EXAMPLES, "toy"]
    }
    assert len(EXAMPLES) == 7
    for code, _ in EXAMPLES.values():
        assert code.count("\n") < 40
        for node in ast.walk(ast.parse(code)):
            assert not getattr(node, "attr", "").startswith("_")
            if isinstance(node, ast.ImportFrom):
                assert node.module in PUBLIC
                module = importlib.import_module(node.module)
                public = getattr(module, "__all__", None) or dir(module)
                assert all(alias.name in public for alias in node.names)


def test_the_page_names_all_of_the_method():
    names = importlib.import_module("dart.algorithm").__all__
    assert [name for name in names if name not in PAGE.text] == []


def test_the_leave_one_out_advantage(tmp_path):
    advantage = function(tmp_path, "rloo", "leave_one_out")
    assert advantage([episode(1), episode(0), episode(0)]) == [1, -0.5, -0.5]


def test_the_advantage_of_each_step(tmp_path):
    advantage = function(tmp_path, "discounted", "by_step")
    typed = [Action("type", text="a")]
    won, lost = advantage(
        [episode(1, [], typed), episode(0, typed)], {"discount": 0.5, "penalty": 2}
    )
    size = 0.5**0.5
    assert (won, lost) == (pytest.approx([size / 2 - 2, size], 1e-4), pytest.approx([-size], 1e-4))


@pytest.mark.slow
@pytest.mark.usefixtures("forked_torch")
def test_a_run_learns_with_an_advantage_a_loss_a_sampler_a_filter_and_an_agent(tmp_path):
    write_tiny_llama(tmp_path / "model")
    settings = {"rollout.max_steps": 4, "train.max_updates": 12}
    write_project(tmp_path, ["rloo", "bonus", "curriculum", "filters", "typist"], settings)
    doctor = run_dart("doctor", "config.toml", cwd=tmp_path)
    assert doctor.returncode == 0, doctor.stdout
    assert "rloo:leave_one_out" in doctor.stdout

    found = run(tmp_path)
    assert found["evals"][-1]["success_rate"] > found["evals"][0]["success_rate"] + 0.1
    assert found["metrics"]["loss/bonus"] == pytest.approx(0.01 * found["metrics"]["entropy"], 1e-3)
    last_prompt = exported(tmp_path)[0]["steps"][-1]["prompt"]
    assert [message["role"] for message in last_prompt].count("user") == 3
    assert "Reply with: type TEXT" in json.dumps(last_prompt[0])


@pytest.mark.slow
@pytest.mark.parametrize("key", ["advantage", "loss"])
@pytest.mark.usefixtures("forked_torch")
def test_a_reversed_method_makes_the_reward_fall(tmp_path, key):
    write_tiny_llama(tmp_path / "model")
    (tmp_path / "backwards.py").write_text(
        "from dart import algorithm\n"
        "def advantage(group): return [-one for one in algorithm.episode_advantage(group)]\n"
        "def loss(tokens): return -algorithm.grpo_loss(tokens)\n"
    )
    write_project(tmp_path, [], {f"train.{key}": f"backwards:{key}", "train.max_updates": 20})
    first, *_, last = run(tmp_path)["evals"]
    print(f"success went from {first['success_rate']:.0%} to {last['success_rate']:.0%}")
    assert last["success_rate"] < first["success_rate"] - 0.3


@pytest.mark.slow
@pytest.mark.usefixtures("forked_torch")
def test_a_mistake_is_found_by_doctor_and_stops_a_run_that_then_resumes(tmp_path):
    write_tiny_llama(tmp_path / "model")
    write_project(tmp_path, ["rloo"], {"train.max_updates": 1, "eval.episodes": 0})
    mended = (tmp_path / "rloo.py").read_text()
    (tmp_path / "rloo.py").write_text(mended.replace("len(group) - 1", "0"))
    expected = f"{tmp_path}/rloo.py:4: train.advantage raised ZeroDivisionError"
    for command in ("doctor", "run"):
        result = run_dart(command, "config.toml", cwd=tmp_path)
        assert result.returncode == 1
        assert expected.replace(" ", "") in re.sub(r"\s", "", result.stdout + result.stderr)
    assert status(tmp_path / "run")["incidents"] == []  # the learner was not started again
    (tmp_path / "rloo.py").write_text(mended)
    assert run(tmp_path)["policy_version"] == 1


def write_tiny_llava(folder):
    """With the tiny SmolVLM's tokenizer and language model's sizes."""
    donor = write_tiny_smolvlm(folder.with_name("donor"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(donor)
    tower = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlavaConfig(
        text_config=transformers.AutoConfig.from_pretrained(donor).text_config,
        vision_config=transformers.CLIPVisionConfig(
            **tower, num_hidden_layers=2, image_size=32, patch_size=16
        ),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        initializer_range=0.3,
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    images = transformers.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    transformers.LlavaProcessor(
        images,
        tokenizer,
        patch_size=16,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=tokenizer.chat_template,
    ).save_pretrained(folder)


@pytest.mark.slow
@pytest.mark.usefixtures("forked_torch")
def test_a_run_trains_a_family_from_outside_with_an_advantage_for_each_step(tmp_path):
    write_tiny_llava(tmp_path / "model")
    settings = {"env.observe": "screenshot", "env.options.by_chance": True, "rollout.max_steps": 2}
    settings |= {"policy.max_tokens": 3, "train.max_updates": 1, "eval.episodes": 0}
    write_project(tmp_path, ["llava", "discounted"], settings)
    metrics = run(tmp_path)["metrics"]
    assert metrics["advantage/invalid_steps"] == 1
    assert metrics["fresh_logprob_gap"] < 1e-4

    # The learner and the server share the family, so only plain transformers is a reference.
    step = exported(tmp_path)[0]["steps"][-1]
    parts = [part for message in step["prompt"] for part in message["parts"]]
    names = [part["sha256"] for part in parts if isinstance(part, dict)]
    images = [str(next((tmp_path / "run").rglob(f"{name}*"))) for name in names]
    processor = transformers.AutoProcessor.from_pretrained(tmp_path / "model").image_processor
    model = transformers.AutoModelForImageTextToText.from_pretrained(tmp_path / "model")
    reply = step["token_ids"]
    ids = torch.tensor([step["prompt_token_ids"] + reply[:-1]])
    logits = model(ids, **processor(images, return_tensors="pt")).logits[0, -len(reply) :]
    expected = logits.log_softmax(-1)[range(len(reply)), reply].tolist()
    assert step["logprobs"] == pytest.approx(expected, abs=1e-4)
