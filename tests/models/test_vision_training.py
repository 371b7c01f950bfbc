"""`train.vision`: a tower and a projector that learn, against plain transformers."""

import json

import msgspec
import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file
from support.learners import assert_close, record_gradients, train_config, trainer
from support.runs import game_config
from support.towers import hold_language_model, image_group, is_vision

from bench.architectures._compare import _for_transformers
from bench.architectures._models import MODELS
from bench.architectures._reference import Reference
from dart.actors import Fault
from dart.config import ConfigError
from dart.learn._process import open_learner
from dart.learn._requests import Trajectory, Update, Updated
from dart.models._features import Picture
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model
from dart.models._probes import Probe
from dart.models.families._qwen3_vl import Qwen3Vl
from dart.policy._checkpoint import require_whole
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._paths import generate_replies
from dart.records import Message
from dart.store import RunFolder
from dart.store._resume import check_resumable

pytestmark = pytest.mark.slow
FULL = {"weights": "full", "vision": "full", "average": "token", "max_grad_norm": 1e9}
KL = 0.5


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
def qwen3_vl(tmp_path_factory):
    return MODELS["Qwen3-VL"](tmp_path_factory.mktemp("qwen3-vl"))


def plain_logprobs(reference, steps, group, folder):
    """One tensor for each step."""
    logprobs = []
    for step, trajectory in zip(steps, group, strict=True):
        inputs = reference.inputs(*_for_transformers(*step, RunFolder(folder), sees=True))
        logprobs.append(reference.logprobs(inputs, len(trajectory.samples[0].reply)))
    return logprobs


def plain_gradients(model, weights, steps, group, folder):
    """Those of the loss with its KL term, for the checkpoint `weights`."""
    with torch.no_grad():
        base = torch.cat(plain_logprobs(Reference(model, model), steps, group, folder))
    reference = Reference(model, weights)
    logprobs = plain_logprobs(reference, steps, group, folder)
    rewards = torch.tensor([float(one.reward) for one in group])
    advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-6)
    gain = advantages @ torch.stack([one.sum() for one in logprobs])
    gap = base - torch.cat(logprobs)
    ((KL * (gap.exp() - gap - 1).sum() - gain) / len(base)).backward()
    return {name: weight.grad for name, weight in reference.model.named_parameters()}


def of_vision(tensors):
    return {name: tensor for name, tensor in tensors.items() if is_vision(name)}


def changed_tensors(model, checkpoint):
    before = load_file(model / "model.safetensors")
    after = load_file(checkpoint / "model.safetensors")
    return {name for name in after if not torch.equal(before[name], after[name])}


def moments(learner):
    """Adam's first moment is the gradients, not yet divided by their size."""
    trained = learner._policy_model.trained()
    return {name: learner._optimizer.state[one]["exp_avg"] for name, one in trained.items()}


@pytest.mark.parametrize(
    ("name", "vision", "settings"),
    [
        ("Qwen2-VL", "full", {"gradient_checkpointing": False}),
        ("Qwen2.5-VL", "full", {"micro_batch_tokens": 1}),
        ("Qwen3-VL", "full", {}),
        ("Qwen3-VL", "projector", {"micro_batch_tokens": 1}),
        ("Qwen3.5", "full", {}),
        ("SmolVLM", "full", {}),
    ],
)
def test_the_gradients_of_two_steps_agree_with_transformers(tmp_path, name, vision, settings):
    """In the second, stale features would show, and so would a reference with the new tower."""
    model = tmp_path / "model"
    MODELS[name](model)
    own = FULL | {"vision": vision, "kl": KL, "learning_rate": 1e-4} | settings
    learner = trainer(model, folder=tmp_path, **own)
    steps, group = image_group(learner, tmp_path)
    recorded = record_gradients(learner)
    for version in ("v1", "v2"):
        learner.update(Update([group], str(tmp_path / version)))

    for found, weights in zip(recorded, (model, tmp_path / "v1"), strict=True):
        expected = plain_gradients(model, weights, steps, group, tmp_path)
        if vision == "projector":
            expected = {n: one for n, one in expected.items() if "merger" in n or not is_vision(n)}
        assert_close(found, expected)
        assert_close(of_vision(found), of_vision(expected))
    changed = {one for one in changed_tensors(model, tmp_path / "v2") if "vis" in one}
    assert all("merger" in one for one in changed) == (vision == "projector")
    require_whole(tmp_path / "v2", str(model))


def test_the_embedded_server_follows_a_published_tower(qwen3_vl, tmp_path):
    learner = trainer(qwen3_vl, folder=tmp_path, optimizer_steps=2, **FULL)
    hold_language_model(learner)
    steps, group = image_group(learner, tmp_path)
    samples = [one.samples[0] for one in group]
    learner.update(Update([group], str(tmp_path / "v1")))
    assert all(map(is_vision, changed_tensors(qwen3_vl, tmp_path / "v1")))

    def picture(image):
        read = RunFolder(tmp_path).image_path(image.sha256).read_bytes
        return Picture(image.sha256, (image.width, image.height), read)

    family = find_family(str(qwen3_vl), {})
    network = load_model(family, family.name, torch.device("cpu"))
    input_builder = InputBuilder(family, network)
    served = ServedModel(network, input_builder)
    probes = [Probe(one.prompt, one.reply, [*map(picture, one.images)]) for one in samples]
    before = torch.cat(generate_replies(served, input_builder, probes, None))
    served.replace_weights(str(tmp_path / "v1"))
    after = torch.cat(generate_replies(served, input_builder, probes, None))

    reference = Reference(qwen3_vl, tmp_path / "v1")
    expected = torch.cat(plain_logprobs(reference, steps, group, tmp_path))
    scored = torch.tensor([value for one in learner.score(samples) for value in one])
    assert (after - expected).abs().max() < 1e-4
    assert (scored - expected).abs().max() < 1e-4
    assert (before - expected).abs().max() > 1e-2


def test_bfloat16_keeps_small_updates_across_a_resume(qwen3_vl, tmp_path):
    settings = FULL | {"dtype": "bfloat16", "kl": KL, "learning_rate": 1e-5}
    learner = trainer(qwen3_vl, folder=tmp_path, **settings)
    steps, group = image_group(learner, tmp_path)
    steps = steps[:3]
    group = group[:3]
    name = "model.visual.blocks.0.norm1.weight"
    master = learner._policy_model.trained()[name]
    start = master.detach().clone()
    recorded = record_gradients(learner)
    learner.update(Update([group], str(tmp_path / "v1")))
    assert not torch.equal(master, start)
    assert (master.bfloat16() == start.bfloat16()).float().mean() > 0.9
    expected = plain_gradients(qwen3_vl, qwen3_vl, steps, group, tmp_path)
    assert_close(of_vision(recorded[0]), of_vision(expected), tolerance=0.1)

    resumed = trainer(qwen3_vl, tmp_path / "v1", folder=tmp_path, **settings)
    straight = learner.update(Update([group], str(tmp_path / "a"), 1))
    assert resumed.update(Update([group], str(tmp_path / "b"), 1)).digest == straight.digest
    assert_close(moments(resumed), moments(learner), tolerance=1e-7)


def test_only_one_micro_batch_of_images_waits_for_the_tower(qwen3_vl, tmp_path):
    learner = trainer(qwen3_vl, folder=tmp_path, micro_batch_tokens=1, **FULL)
    _, group = image_group(learner, tmp_path)
    group = [replace(one, reward=number) for number, one in enumerate(group)]
    policy = learner._policy_model
    waiting = []
    policy.logprob_model.register_forward_hook(
        lambda *_: waiting.append(len(policy.vision._in_use))
    )
    trained_on = []
    tower = policy.model.model.visual
    tower.register_forward_hook(lambda *_: trained_on.append(torch.is_grad_enabled()))
    learner.update(Update([group], str(tmp_path / "v1")))
    assert waiting == [5, 5, 5]
    assert trained_on.count(True) == trained_on.count(False) == 7


@pytest.mark.anyio
async def test_two_processes_with_unequal_images_give_the_update_of_one(qwen3_vl, tmp_path):
    folder = RunFolder(tmp_path / "run")
    settings = FULL | {"kl": KL, "learning_rate": 1e-5, "max_grad_norm": 0.1}
    alone = trainer(qwen3_vl, folder=folder.path, **settings)
    _, with_images = image_group(alone, folder.path)
    texts = alone.tokenize([([Message("user", (word,))], "ok") for word in ("Hi", "Ho")]).samples
    without = [Trajectory(f"text {n}", n, [one]) for n, one in enumerate(texts)]
    # One process sees no image, then neither does, and then each sees some.
    groups = [with_images, [without[1], with_images[3]], without, with_images]
    expected = [alone.update(Update([g], str(tmp_path / f"a{n}"))) for n, g in enumerate(groups)]

    config = game_config(tmp_path, None, f"policy.model={qwen3_vl}")
    sharded = train_config(gpus=(0, 1), micro_batch_tokens=1, **settings)
    async with open_learner(config, sharded, folder, tmp_path / "a0") as worker:
        for number in (1, 2, 3):
            request = Update([groups[number]], str(tmp_path / f"s{number}"))
            metrics = (await worker.call(request, Updated, timeout=300)).metrics
            for name in ("loss", "grad_norm", "kl"):
                assert metrics[name] == pytest.approx(expected[number].metrics[name], rel=2e-3)
    resumed = trainer(qwen3_vl, tmp_path / "s3", **settings)
    assert_close(of_vision(moments(resumed)), of_vision(moments(alone)), tolerance=1e-3)
    weights = [tmp_path / name for name in ("s1", "s2", "s3")]
    assert not any(map(is_vision, changed_tensors(*weights[:2])))
    assert any(map(is_vision, changed_tensors(*weights[1:])))


@pytest.mark.parametrize(
    ("name", "words"),
    [("Qwen3.5 text", "takes only text"), ("LLaVA", "has no family that names its projector")],
)
def test_a_model_without_a_known_tower_refuses(tmp_path, name, words):
    MODELS[name](tmp_path)
    with pytest.raises(Fault, match=f'^train.vision must be "frozen", since this .* {words}.$'):
        trainer(tmp_path, **FULL)


def test_a_family_that_loses_its_fast_path_refuses(qwen3_vl, monkeypatch):
    monkeypatch.setattr(Qwen3Vl, "deep_inputs", lambda *_: {})
    with pytest.raises(Fault, match="takes the learner's plain path"):
        trainer(qwen3_vl, **FULL)


@pytest.mark.parametrize("stored", [{}, {"vision": "frozen"}, {"vision": "full"}])
def test_a_run_that_has_trained_refuses_another_setting(tmp_path, stored):
    """Release 0.1.0 stored no `train.vision`."""
    config = game_config(tmp_path, None, "policy.model=any", "train.weights=full")
    settings = json.loads(msgspec.json.encode(config, enc_hook=str)) | {"starts": 2}
    del settings["train"]["vision"]

    def resume(vision):
        earlier = settings | {"train": settings["train"] | stored}
        now = settings | {"train": settings["train"] | {"vision": vision}}
        check_resumable(RunFolder(tmp_path), earlier, now, scored=True, version=1)

    was = stored.get("vision", "frozen")
    resume(was)
    with pytest.raises(ConfigError, match=f"this run has train.vision = '{was}'"):
        resume("projector")


def test_lora_refuses(tmp_path):
    with pytest.raises(ConfigError, match=r'train.vision needs full .* train.weights = "full"'):
        game_config(tmp_path, None, "policy.model=any", "train.vision=projector")
