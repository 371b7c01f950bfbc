"""What a teacher's scores do to an update, and the teacher that dart loads."""

import json
import shutil

import anyio
import psutil
import pytest
import torch
from msgspec.structs import replace
from support.learners import (
    assert_close,
    plain_logprobs,
    random_groups,
    record_gradients,
    samples_of,
    train_config,
    trainer,
)
from support.runs import game_config, start_dart, stored_episodes, stored_summary, write_config
from support.vision import noise_png
from support.waiting import wait_for
from transformers import AutoConfig, AutoModelForCausalLM, LlamaForCausalLM

from dart.actors import Fault
from dart.learn._process import open_learner
from dart.learn._requests import DescribePolicy, Load, LoadTeacher, Trajectory, Update, Updated
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._teacher_fit import PolicyReader
from dart.learn.trainer._teacher_model import TeacherModel
from dart.records import Message, Sample
from dart.store import RunFolder
from dart.testing import write_tiny_qwen
from dart.testing._tiny_models import write_weights


@pytest.fixture(scope="module")
def teacher_folder(tiny_model, tmp_path_factory):
    """Other weights, a shorter context and no chat template, with the same tokenizer."""
    folder = shutil.copytree(tiny_model, tmp_path_factory.mktemp("teacher") / "model")
    config = AutoConfig.from_pretrained(folder, max_position_embeddings=200)
    write_weights(LlamaForCausalLM, config, folder, seed=1)
    (folder / "chat_template.jinja").unlink()
    return folder


@pytest.fixture(scope="module")
def plain_teacher(teacher_folder):
    return AutoModelForCausalLM.from_pretrained(teacher_folder).requires_grad_(False)


@pytest.fixture
def taught(plain_teacher):
    """The groups with the teacher's scores, but for the pool's episode."""

    def with_scores(episode):
        own = [one for one in episode.samples if one.logprobs]
        scores = [plain_logprobs(plain_teacher, one.prompt, one.reply).tolist() for one in own]
        return replace(episode, teacher_scores=scores)

    return [[with_scores(episode) for episode in group] for group in random_groups()]


def load_teacher(policy, teacher, folder="", screen_size=None):
    reader = PolicyReader(
        DescribePolicy(Load(str(policy), train_config(), str(folder)), screen_size)
    )
    return TeacherModel(LoadTeacher(str(teacher), "cpu"), reader, ProcessGroup())


def own_loss(tokens):
    gap = tokens.logprobs - tokens.teacher_logprobs
    return gap**2 - tokens.advantages * tokens.logprobs


def reference(model, teacher, groups, loss, reward_weight, weight):
    """The loss, its gradient and the reverse KL, one token at a time."""
    losses, gaps = [], []
    for group in groups:
        rewards = torch.tensor([float(episode.reward) for episode in group])
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
        for episode, of_reward in zip(group, advantages, strict=True):
            for sample in episode.samples:
                logprobs = plain_logprobs(model, sample.prompt, sample.reply)
                theirs = plain_logprobs(teacher, sample.prompt, sample.reply)
                for n, logprob in enumerate(logprobs):
                    old = logprob.detach()
                    target, importance = old, 1
                    if sample.logprobs:
                        target = theirs[n]
                        importance = min((old - sample.logprobs[n]).exp(), 1)
                        gaps.append(old - target)
                    advantage = reward_weight * of_reward + weight * (target - old)
                    if loss == "cispo":
                        losses.append(-importance * advantage * logprob)
                    elif loss in ("grpo", "gspo"):
                        losses.append(-importance * advantage * (logprob - old).exp())
                    else:
                        losses.append((logprob - target) ** 2 - advantage * logprob)
    (total := torch.stack(losses).mean()).backward()
    gradient = {name: one.grad for name, one in model.named_parameters()}
    return total.item(), gradient, torch.stack(gaps).mean().item()


@pytest.mark.slow
@pytest.mark.parametrize("weights", [(0.5, 2), (0, 1)])
@pytest.mark.parametrize("loss", ["grpo", "gspo", "cispo", f"{__name__}:own_loss"])
def test_value_and_gradient_match_a_reference(
    tiny_model, plain_teacher, taught, tmp_path, loss, weights
):
    settings = {"weights": "full", "average": "token", "max_grad_norm": 1e9}
    learner = trainer(tiny_model, loss=loss, micro_batch_tokens=14, **settings)
    gradients = record_gradients(learner)
    metrics = learner.update(Update(taught, str(tmp_path / "v"), 0, *weights)).metrics
    model = AutoModelForCausalLM.from_pretrained(tiny_model)
    value, gradient, kl = reference(model, plain_teacher, taught, loss, *weights)
    assert metrics["loss"] == pytest.approx(value, abs=1e-4)
    assert metrics["teacher_kl"] == pytest.approx(kl, abs=1e-4)
    assert_close(gradients[0], gradient)


def test_no_reward_reaches_a_run_that_only_distils(tiny_model, taught, tmp_path):
    def digest(groups):
        return trainer(tiny_model).update(Update(groups, str(tmp_path / "v"), 0, 0, 1)).digest

    episodes = taught[0]
    alone = [[replace(episode, reward=float("nan"))] for episode in episodes]
    assert digest([episodes]) == digest(alone) is not None


def test_a_token_that_the_teacher_rules_out_is_clamped(tiny_model, tmp_path):
    learner = trainer(tiny_model)
    [[own]] = learner.score([sample := Sample([2, 3], [5], [-1.0])])
    group = [Trajectory("a", 0, [sample], teacher_scores=[[-9999.0]])]
    metrics = learner.update(Update([group], str(tmp_path / "v"), 0, 0, 1)).metrics
    assert metrics["teacher_kl"] == pytest.approx(own + 30)


def test_a_step_without_a_score_is_set_aside(tiny_model, tmp_path):
    sample = Sample([2, 3], [5], [-1.0])
    scores = {"kept": [-0.5], "long": "too_long_for_teacher"}
    group = [Trajectory(id, 1, [sample], teacher_scores=[one]) for id, one in scores.items()]
    result = trainer(tiny_model).update(Update([group], str(tmp_path / "v"), 0, 1, 1))
    assert result.unused == {"long": "too_long_for_teacher"}
    assert result.metrics["grad_norm"] > 0  # though the rewards are equal


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_two_processes_give_the_update_of_one(tiny_model, taught, tmp_path):
    request = Update(taught, str(tmp_path / "alone"), 0, 0.5, 2)
    expected = trainer(tiny_model, optimizer_steps=2).update(request).metrics
    config = game_config(tmp_path, None, f"policy.model={tiny_model}")
    sharded = train_config(gpus=(0, 1), micro_batch_tokens=14, optimizer_steps=2)
    async with open_learner(config, sharded, RunFolder(config.run.dir), None) as worker:
        request = replace(request, checkpoint=str(tmp_path / "sharded"))
        metrics = (await worker.call(request, Updated, timeout=300)).metrics
    for name in ("loss", "grad_norm", "teacher_kl"):
        assert metrics[name] == pytest.approx(expected[name], abs=2e-4)


def test_a_local_teacher_gives_the_logprobs_of_transformers(
    tiny_model, teacher_folder, plain_teacher
):
    samples = samples_of(random_groups())
    teacher = load_teacher(tiny_model, teacher_folder)
    too_long, *scores = teacher.score([Sample([2] * 200, [5]), *samples])
    assert too_long == "too_long_for_teacher"
    for sample, found in zip(samples, scores, strict=True):
        expected = plain_logprobs(plain_teacher, sample.prompt, sample.reply).tolist()
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_local_teacher_sees_images(tiny_vision_model, tmp_path):
    learner = trainer(tiny_vision_model, folder=tmp_path)
    images = [RunFolder(tmp_path).save_image(noise_png(seed)) for seed in range(2)]
    shown = [images[:1], images[1:], images]
    samples = learner.tokenize([([Message("user", ("Hi", *one))], "ok") for one in shown]).samples
    teacher = load_teacher(tiny_vision_model, tiny_vision_model, tmp_path, (160, 210))
    scores = teacher.score(samples)
    learner._policy_model.paths.is_plain = True  # the model's own forward pass, with pixels
    learner._feeder._max_tokens = 0
    assert scores == [pytest.approx(one, abs=1e-4) for one in learner.score(samples)]
    assert scores[0] != pytest.approx(scores[1], abs=1e-4)


def edit_json(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def test_a_local_teacher_with_another_tokenizer_is_refused(tiny_model, tmp_path):
    def swap(tokenizer):
        tokenizer["model"]["vocab"] |= {"red": 6, "teal": 5}
        return tokenizer

    other = shutil.copytree(tiny_model, tmp_path / "other")
    edit_json(other / "tokenizer.json", swap)
    with pytest.raises(Fault, match=r"another tokenizer .* 2 of 10 tokens .* 'red'"):
        load_teacher(tiny_model, other)
    with pytest.raises(Fault, match=r"Check teacher\.model"):
        load_teacher(tiny_model, tmp_path)


@pytest.mark.slow
def test_a_local_teacher_that_misreads_screenshots_is_refused(tiny_model, tmp_path):
    policy = write_tiny_qwen(tmp_path / "policy")
    coarse = shutil.copytree(policy, tmp_path / "coarse")
    edit_json(coarse / "preprocessor_config.json", lambda old: old | {"max_pixels": 12544})
    with pytest.raises(Fault, match=r"lays out an image of 160 by 210 .* against 48"):
        load_teacher(policy, coarse, screen_size=(160, 210))
    blind = shutil.copytree(tiny_model, tmp_path / "blind")
    for file in policy.glob("tokenizer*"):
        shutil.copy(file, blind)
    with pytest.raises(Fault, match="takes only text"):
        load_teacher(policy, blind, screen_size=(160, 210))


def kill_the_teacher(run, folder):
    wait_for((folder / "logs/policy.log").exists, 300)  # which starts after it
    children = psutil.Process(run.pid).children(recursive=True)
    *_, teacher = (one for one in children if writes_to(one, "teacher.log"))
    teacher.kill()


def writes_to(process, name):
    return any(file.path.endswith(name) for file in process.open_files())


@pytest.mark.slow
def test_a_whole_run_outlives_its_teachers_death_and_reports_the_gap(
    tiny_model, teacher_folder, plain_teacher, tmp_path, forked_torch
):
    settings = [f"policy.model={tiny_model}", f"teacher.model={teacher_folder}"]
    settings += ["teacher.reward_weight=0", "rollout.group_size=1", "rollout.max_steps=1"]
    settings += ["train.groups_per_update=6", "train.max_updates=1", "rollout.passes=3"]
    settings += ["policy.max_tokens=3", "eval.episodes=0"]
    flags = [f"--set={setting}" for setting in settings]
    with start_dart("run", write_config(tmp_path), *flags, cwd=tmp_path) as run:
        kill_the_teacher(run, tmp_path / "run")
        _, said = run.communicate(timeout=300)
    assert run.returncode == 0, said
    assert "Restarting the teacher" in said
    gaps = []
    for episode in anyio.run(stored_episodes, config := game_config(tmp_path, None)):
        [step] = episode.steps
        theirs = plain_logprobs(plain_teacher, list(step.prompt_token_ids), step.token_ids)
        gaps += (torch.tensor(step.logprobs) - theirs).tolist()
    metrics = anyio.run(stored_summary, config).metrics
    assert metrics["teacher_kl"] == pytest.approx(sum(gaps) / len(gaps), abs=1e-4)
    assert metrics["loss"] != 0
