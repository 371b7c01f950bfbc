"""The embedded server, against plain forward passes of the same model."""

import random

import pytest
import torch
from peft import PeftModel
from support.learners import plain_logprobs, random_groups, trainer
from transformers import AutoModelForCausalLM

from dart.learn._requests import Update
from dart.models._inputs import InputBuilder, ModelInputs
from dart.models._load import find_family, load_model
from dart.policy.embedded._batch import Batch, Generation
from dart.policy.embedded._model import ServedModel


def reference_logprobs(model, prompt, reply):
    return plain_logprobs(model, prompt.keys, reply).tolist()


def generation(prompt, seed, adapter=None):
    inputs = ModelInputs(prompt, torch.arange(len(prompt)), {})
    return Generation(adapter, inputs, 6, 1, {1}, random.Random(seed))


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
    family = find_family(str(tiny_model), {})
    model = load_model(family, family.name, torch.device("cpu"))
    return ServedModel(model, InputBuilder(family, model))


def test_batching_changes_neither_tokens_nor_logprobs(served, model):
    prompts = [[2, 3, 4, *[5] * (seed * 3 % 7)] for seed in range(12)]
    rows = generate(served, [generation(prompt, seed) for seed, prompt in enumerate(prompts)])
    assert {row.finish_reason for row in rows} == {"stop", "length"}
    for seed, row in enumerate(rows):
        assert row.tokens == generate(served, [generation(prompts[seed], seed)])[0].tokens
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


@pytest.mark.slow
def test_each_adapter_and_the_base_keep_their_own_weights(served, model, tiny_model, tmp_path):
    learner, references = trainer(tiny_model), {None: model}
    for name in ("first", "second"):
        learner.update(Update(random_groups(), str(tmp_path / name)))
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
