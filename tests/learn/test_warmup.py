"""The warm-up's place in a run, and its supervised steps."""

import json

import pytest
import torch
import transformers
from support.fake_env import Hooks
from support.learners import (
    assert_close,
    plain_logprobs,
    random_groups,
    record_gradients,
    samples_of,
    trainer,
)
from support.runs import game_config, run_dart, status, stored_episodes, write_config

import dart
import dart.testing
from dart.learn._requests import Imitate, Updated
from dart.store import open_for_reading

pytestmark = pytest.mark.anyio
SOLVER = f"warmup.solver={__name__}:solver"


def write_chats(path, count, reply="Reply {}"):
    rows = (
        {"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": text}]}
        for text in map(reply.format, range(count))
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def configure(tmp_path, vllm, learner):
    write_chats(tmp_path / "chats.jsonl", 7)
    defaults = [
        *("train.groups_per_update=1", "train.max_updates=2", "rollout.passes=20"),
        *("eval.episodes=2", "warmup.batch_size=2", "warmup.save_every=3"),
        "warmup.data=chats.jsonl",
    ]
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *defaults, *more, hooks=hooks)


def replies_given(learner):
    return [reply for batch in learner.tokenized for _, reply in batch]


@pytest.mark.slow
async def test_reinforcement_learning_starts_from_the_warm_up(configure, learner):
    config = configure("train.keep_checkpoints=2", "train.max_updates=3")
    summary = await dart.arun(config)

    assert [len(batch) for batch in learner.demonstrations] == [2] * 7
    replies = replies_given(learner)
    assert sorted(replies[:7]) == sorted(replies[7:]) == [f"Reply {n}" for n in range(7)]
    assert replies[:7] != replies[7:]
    assert summary.policy_version == 3 + 3
    assert [evaluation.version for evaluation in summary.evals] == [0, 3, 6]
    trained = [one for one in await stored_episodes(config) if one.split == "train"]
    assert min(step.policy_version for one in trained for step in one.steps) == 3
    start = config.run.dir / "checkpoints" / "v000003"
    assert learner.loaded == [None, str(start)]
    assert start.is_dir(), "the KL term needs it"


@pytest.mark.slow
async def test_a_resumed_warm_up_takes_the_next_batch(configure, learner, tmp_path):
    await dart.arun(configure("run.dir=whole", "train.max_updates=1"))
    whole = replies_given(learner)
    learner.tokenized.clear()

    learner.script = [None, Updated(None, {}, {"": "too_long"})]
    with pytest.raises(dart.ConfigError, match=r"trained on nothing in a whole version \(too_long"):
        await dart.arun(configure())
    learner.tokenized.clear()
    await dart.arun(config := configure())
    assert replies_given(learner) == whole[6:]
    async with open_for_reading(config.run.dir) as reader:
        versions = await reader.versions()
    assert [one.metrics.get("warmup_steps") for one in versions] == [3, 6, 7, None, None]

    (tmp_path / "chats.jsonl").unlink()
    assert (await dart.arun(configure("train.max_updates=3"))).policy_version == 6


@pytest.mark.slow
async def test_a_warm_up_added_later_is_warned_of(configure, learner, tmp_path, vllm):
    await dart.arun(game_config(tmp_path, vllm, "train.max_updates=1", "rollout.passes=20"))
    events = []
    await dart.arun(configure("train.groups_per_update=4"), on_event=events.append)
    assert learner.demonstrations == []
    assert any("[warmup] has no effect" in event.message for event in events)


def solver(observation, task):
    assert observation.instruction == "Type a."
    return {"one": "type a", "two": "type b"}[task.id]


def broken_solver(observation):
    return observation.no_such_thing


@pytest.mark.slow
async def test_only_the_solvers_successes_on_training_seeds_are_learned(configure, learner):
    hooks = Hooks()
    settings = [SOLVER, "warmup.data=[]", "warmup.solver_episodes=6", "warmup.epochs=1"]
    config = configure(*settings, "eval.episodes=0", hooks=hooks)
    events = []
    await dart.arun(config, on_event=events.append)
    assert replies_given(learner) == ["type a"] * 3
    seeds = {seed for _, seed in hooks.opened[:6]}
    assert len(seeds) == 6
    assert all(seed % 2 == 0 for seed in seeds)
    assert any("Left out: 3 episodes that did not succeed" in event.message for event in events)
    assert all(one.steps[0].token_ids for one in await stored_episodes(config))


async def test_a_solvers_mistake_stops_the_run_with_its_line(configure):
    config = configure(SOLVER.replace(":solver", ":broken_solver"))
    with pytest.raises(dart.RemoteError, match=r"test_warmup.py:\d+: warmup.solver raised Attr"):
        await dart.arun(config)


async def test_missing_data_is_refused_before_anything_is_played(configure, vllm):
    with pytest.raises(dart.ConfigError, match=r"warmup.data names .*none.jsonl, which does not"):
        await dart.arun(configure("warmup.data=none.jsonl"))
    assert not vllm.requests


@pytest.mark.slow
def test_doctor_reads_the_data_and_tries_the_solver(tmp_path, vllm):
    write_chats(tmp_path / "chats.jsonl", 7)
    (tmp_path / "script.py").write_text(
        "def solve(observation, task):\n    return 'type a' if task.id == 'one' else 'type b'"
    )
    text = "train.kl = 0\nwarmup = { data = ['chats.jsonl'], solver = 'script:solve' }"
    result = run_dart("doctor", write_config(tmp_path, vllm, text), cwd=tmp_path)
    said = " ".join(result.stdout.split())
    assert "has 7 replies from" in said
    assert "has 4 replies from script:solve. Left out: 4 episodes" in said


@pytest.mark.slow
def test_doctor_asks_for_no_data_once_the_warm_up_is_over(tmp_path, vllm, learner):
    write_chats(tmp_path / "chats.jsonl", 2)
    file = write_config(tmp_path, vllm, "train.max_updates = 1\nwarmup.data = ['chats.jsonl']")
    dart.run(dart.load_config(file, ["eval.episodes=0"]))
    (tmp_path / "chats.jsonl").unlink()
    result = run_dart("doctor", file, cwd=tmp_path)
    assert (result.returncode, "it is over" in result.stdout) == (0, True)


def test_a_supervised_step_has_the_gradient_of_plain_cross_entropy(tiny_model, tmp_path):
    samples = samples_of(random_groups())
    learner = trainer(tiny_model, weights="full", max_grad_norm=1e9, micro_batch_tokens=12)
    gradients = record_gradients(learner)
    result = learner.imitate(Imitate([samples], [1e-3], str(tmp_path / "v1")))

    plain = transformers.AutoModelForCausalLM.from_pretrained(tiny_model)
    loss = -torch.cat([plain_logprobs(plain, one.prompt, one.reply) for one in samples]).mean()
    loss.backward()
    assert result.metrics["loss"] == pytest.approx(loss.item(), rel=1e-5)
    assert_close(gradients[0], {name: one.grad for name, one in plain.named_parameters()})


@pytest.mark.slow
@pytest.mark.usefixtures("forked_torch")
def test_a_tiny_model_learns_from_a_solver(tmp_path):
    tiny_model = dart.testing.write_tiny_qwen(tmp_path / "model")
    (tmp_path / "script.py").write_text("def solve(observation):\n    return 'type a'\n")
    text = "warmup = { solver = 'script:solve', learning_rate = 0.01, epochs = 6 }\n"
    settings = [f"policy.model={tiny_model}", "train.max_updates=1", "data.drop_no_signal=false"]
    settings += ["train.weights=full", "train.kl=0.1", "policy.max_tokens=8", "rollout.passes=4"]
    flags = [f"--set={setting}" for setting in settings]
    result = run_dart("run", write_config(tmp_path, text=text), *flags, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    before, after, _ = status(tmp_path / "run")["evals"]
    assert before["success_rate"] < 0.5
    assert after["success_rate"] > 0.9
