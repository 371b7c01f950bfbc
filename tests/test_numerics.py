"""The embedded server and the learner, against plain forward passes of the same model."""

import math
import random

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM

from dart._torch import load_model
from dart.config import TrainConfig
from dart.learn._batches import to_samples
from dart.learn._loss import grpo_loss
from dart.learn._packing import pack_samples
from dart.learn._requests import Load, Sample, Update
from dart.learn._trainer import Trainer
from dart.policy.embedded._batch import Batch, Generation
from dart.policy.embedded._model import ServedModel
from dart.records import Episode, Step


def reference_logprobs(model, prompt, reply):
    with torch.no_grad():
        logprobs = model(torch.tensor([prompt + reply])).logits[0].log_softmax(-1)
    return [logprobs[len(prompt) - 1 + n, token].item() for n, token in enumerate(reply)]


def trainer(folder, checkpoint=None):
    settings = TrainConfig(learning_rate=0.001, device="cpu")
    return Trainer(Load(str(folder), settings, 0, checkpoint and str(checkpoint)))


def random_samples(model, count=12):
    dice, samples = random.Random(0), []
    for _ in range(count):
        prompt = [2, 3, 4, *dice.choices([5, 6], k=dice.randint(0, 4))]
        reply = dice.choices([5, 6, 7], k=dice.randint(1, 4))
        logprobs = reference_logprobs(model, prompt, reply)
        samples.append(Sample(prompt, reply, logprobs, dice.uniform(-1, 1), 1 / 30))
    return samples


def generation(prompt, seed, adapter=None, max_tokens=6, temperature=1):
    return Generation(adapter, prompt, max_tokens, temperature, {1}, random.Random(seed))


def generate(served, rows):
    """Rows join one by one, while earlier ones are under way."""
    batch = Batch(served, rows[0].adapter)
    for joined in range(1, len(rows) + 10):
        batch.advance([row for row in rows[:joined] if not row.finish_reason])
    return rows


@pytest.fixture
def model(tiny_model):
    return AutoModelForCausalLM.from_pretrained(tiny_model)


@pytest.fixture
def served(tiny_model):
    return ServedModel(load_model(str(tiny_model), "cpu"))


def test_batching_changes_neither_tokens_nor_logprobs(served, model):
    prompts = [[2, 3, 4, *[5] * (seed * 3 % 7)] for seed in range(12)]
    rows = generate(served, [generation(prompt, seed) for seed, prompt in enumerate(prompts)])
    assert {row.finish_reason for row in rows} == {"stop", "length"}
    for seed, row in enumerate(rows):
        assert row.tokens == generate(served, [generation(row.prompt, seed)])[0].tokens
        expected = reference_logprobs(model, row.prompt, row.tokens)
        assert row.logprobs == pytest.approx(expected, abs=1e-4)


def test_a_group_shares_its_prefill(served):
    generate(served, [generation([2, 3, 4, 5], seed) for seed in range(6)])
    generate(served, [generation([2, 3, 4, 6, 7], 0)])
    assert served.prefilled_tokens == 4 + 2


def test_tokens_are_drawn_with_their_probabilities():
    rows = [generation([2], seed) for seed in range(2000)]
    for row in rows:
        row.draw(torch.tensor([0.7, 0.0, 0.3]).log())
    assert sum(row.tokens == [0] for row in rows) == pytest.approx(1400, abs=70)
    assert not any(row.tokens == [1] for row in rows)


def test_each_adapter_and_the_base_keep_their_own_weights(served, model, tiny_model, tmp_path):
    learner, references = trainer(tiny_model), {None: model}
    for name in ("first", "second"):
        learner.update(Update(random_samples(model), str(tmp_path / name)))
        served.add_adapter(name, str(tmp_path / name))
        base = AutoModelForCausalLM.from_pretrained(tiny_model)
        references[name] = PeftModel.from_pretrained(base, tmp_path / name)

    def check(name):
        [row] = generate(served, [generation([2, 3, 4], 0, name)])
        expected = reference_logprobs(references[name], row.prompt, row.tokens)
        assert row.logprobs == pytest.approx(expected, abs=1e-4)
        return round(row.logprobs[0], 3)

    assert len({check(name) for name in (None, "first", "second", None, "first")}) == 3
    served.remove_adapter("first")
    check("second")
    served.remove_adapter("second")
    check(None)


@pytest.mark.parametrize("max_tokens", [1, 12, 512])
def test_packing_gives_the_logprobs_of_separate_sequences(model, tiny_model, max_tokens):
    learner, samples = trainer(tiny_model), random_samples(model)
    packs = list(pack_samples(samples, max_tokens))
    assert sum(len(pack.samples) for pack in packs) == len(samples)
    for pack in packs:
        expected = [logprob for sample in pack.samples for logprob in sample.logprobs]
        assert learner.logprobs(pack).tolist() == pytest.approx(expected, abs=1e-4)


def test_the_loss_and_its_clipping():
    ratios = torch.tensor([1.0, 1.5, 0.5, 0.5, 1.5, 20.0])
    advantages = torch.tensor([2.0, 1.0, 1.0, -1.0, -1.0, -1.0])
    logprobs = ratios.log().requires_grad_()
    losses, clipped = grpo_loss(logprobs, torch.zeros(6), advantages, 0.2, 0.28)
    losses.sum().backward()
    assert losses.tolist() == pytest.approx([-2, -1.28, -0.5, 0.8, 1.5, 10])
    assert logprobs.grad.tolist() == pytest.approx([-2, 0, -0.5, 0, 1.5, 0])
    assert clipped.tolist() == [False, True, False, True, False, True]


def test_advantages_are_per_episode_however_long_it_is():
    facts = {"reply": "", "finish_reason": "", "started_at": 0, "ended_at": 0, "prompt": []}
    step = Step(policy_version=0, token_ids=[1, 2], logprobs=[0, 0], prompt_token_ids=[1], **facts)
    names = {"id": "", "task_id": "", "split": "train", "group_id": "", "member": 0, "seed": 0}
    group = [
        Episode(**names, started_at=0, reward=reward, steps=[step] * length)
        for reward, length in [(1, 1), (0, 2)]
    ]
    samples = to_samples([group])
    assert [s.advantage for s in samples] == pytest.approx([0.7071, -0.7071, -0.7071], abs=1e-4)
    assert [s.weight for s in samples] == [1 / 4, 1 / 8, 1 / 8]


def test_a_resumed_learner_continues_bit_for_bit(model, tiny_model, tmp_path):
    samples, unbroken = random_samples(model), trainer(tiny_model)
    first = unbroken.update(Update(samples, str(tmp_path / "1")))
    second = unbroken.update(Update(samples, str(tmp_path / "2")))
    resumed = trainer(tiny_model, tmp_path / "1").update(Update(samples, str(tmp_path / "2")))
    assert first.digest != second.digest == resumed.digest
    assert second.metrics["loss"] < first.metrics["loss"]


def test_a_non_finite_gradient_changes_and_saves_nothing(model, tiny_model, tmp_path):
    samples, learner = random_samples(model), trainer(tiny_model)
    poisoned = Sample([2], [3], [-1.0], math.inf, 1)
    assert learner.update(Update([poisoned], str(tmp_path / "bad"))).digest is None
    assert not (tmp_path / "bad").exists()
    after = learner.update(Update(samples, str(tmp_path / "a")))
    assert after.digest == trainer(tiny_model).update(Update(samples, str(tmp_path / "b"))).digest
