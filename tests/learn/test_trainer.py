"""One update: what it trains on, what it reports, and what it saves."""

import math

import pytest
import torch
from msgspec.structs import replace
from support.learners import (
    assert_close,
    plain_logprobs,
    random_groups,
    record_gradients,
    samples_of,
    trainer,
)
from transformers import AutoModelForCausalLM

from dart.actors import Fault
from dart.config import ConfigError
from dart.learn._collapse import CollapseWatch
from dart.learn._requests import Trajectory, Update
from dart.records import Sample


@pytest.fixture
def model(tiny_model):
    return AutoModelForCausalLM.from_pretrained(tiny_model).requires_grad_(False)


@pytest.fixture
def update(tmp_path):
    return lambda learner, groups=None, name="v": learner.update(
        Update(groups or random_groups(), str(tmp_path / name))
    )


@pytest.mark.parametrize("tokens", [1, 12, 512])
def test_packing_gives_the_logprobs_of_separate_sequences(model, tiny_model, tokens):
    samples = samples_of(random_groups())
    scores = trainer(tiny_model, micro_batch_tokens=tokens).score(samples)
    for sample, found in zip(samples, scores, strict=True):
        expected = plain_logprobs(model, sample.prompt, sample.reply).tolist()
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_saving_memory_does_not_change_the_update(tiny_model, update, monkeypatch, weights):
    def gradient(**settings):
        recorded = record_gradients(learner := trainer(tiny_model, weights=weights, **settings))
        update(learner)
        return recorded[0]

    whole = gradient(gradient_checkpointing=False)
    monkeypatch.setattr("dart.learn.trainer._logprob_model._LOGIT_ROWS", 3)
    for tokens in (1, 12, 4096):
        assert_close(gradient(micro_batch_tokens=tokens), whole)
    assert_close(gradient(dtype="bfloat16"), whole, tolerance=0.1)


def test_logits_are_made_only_for_replies_and_in_chunks(tiny_model, update, monkeypatch):
    monkeypatch.setattr("dart.learn.trainer._logprob_model._LOGIT_ROWS", 5)
    learner, rows = trainer(tiny_model), []
    learner._policy_model.logprob_model.head.register_forward_hook(
        lambda *call: rows.append(len(call[2]))
    )
    learner.score([Sample([2] * 200, [5] * 12)])
    assert rows == [5, 5, 2]


@pytest.mark.slow
def test_later_mini_batches_are_clipped_against_the_weights_at_the_start(tiny_model, update):
    learner = trainer(tiny_model, optimizer_steps=4, learning_rate=0.02)
    steps = record_gradients(learner)
    assert update(learner).metrics["clip_fraction"] > 0
    assert len(steps) == 4
    assert update(trainer(tiny_model)).metrics["clip_fraction"] == 0


def test_only_a_groups_steps_of_highest_entropy_are_trained_on(model, tiny_model, update):
    def entropy(episode):
        logits = model(torch.tensor([episode.samples[0].prompt])).logits[0, -1]
        return torch.distributions.Categorical(logits=logits).entropy().item()

    episodes = [Trajectory(str(n), n % 2, [Sample([n, 3], [5], [-1])]) for n in range(10)]
    groups = [episodes[:5], episodes[5:]]
    result = update(trainer(tiny_model, entropy_share=0.8), groups)
    assert result.unused == {min(group, key=entropy).id: "low_entropy" for group in groups}
    kept = [entropy(episode) for episode in episodes if episode.id not in result.unused]
    assert result.metrics["entropy"] == pytest.approx(sum(kept) / 8, abs=1e-4)


def test_steps_past_the_limits_are_set_aside_with_the_reason(tiny_model, update):
    short = [Trajectory(str(n), n % 2, [Sample([2, 3], [5], [-1])]) for n in range(5)]
    long = Trajectory("long", 1, [Sample([2] * 9, [5, 6], [-1, -1])])
    learner = trainer(tiny_model, max_length=10, max_samples=3)
    result = update(learner, [[*short, long]])
    assert result.unused.pop("long") == "too_long"
    assert list(result.unused.values()) == ["over_cap"] * 2
    assert (result.metrics["samples"], result.metrics["set_aside_too_long"]) == (3, 1)
    assert update(learner, [[long, long]]).digest is None


@pytest.mark.parametrize("weights", ["lora", "full"])
def test_a_resumed_learner_continues_bit_for_bit(tiny_model, tmp_path, update, weights):
    unbroken = trainer(tiny_model, weights=weights)
    first, second = update(unbroken, name="1"), update(unbroken, name="2")
    resumed = update(trainer(tiny_model, tmp_path / "1", weights=weights), name="2")
    assert first.digest != second.digest == resumed.digest


def test_a_damaged_checkpoint_is_named(tiny_model, tmp_path, update):
    update(trainer(tiny_model))
    next((tmp_path / "v" / "state").glob("*.distcp")).write_bytes(b"cut")
    with pytest.raises(Fault, match="/v cannot be read"):
        trainer(tiny_model, tmp_path / "v")


@pytest.mark.slow
def test_a_non_finite_gradient_changes_and_saves_nothing(tiny_model, tmp_path, update):
    learner, poisoned = trainer(tiny_model), random_groups()
    sample = poisoned[0][0].samples[0]
    poisoned[0][0].samples[0] = replace(sample, logprobs=[math.nan] * len(sample.reply))
    result = update(learner, poisoned, "bad")
    assert (result.digest, result.metrics) == (None, {"skipped_steps": 1})
    assert not (tmp_path / "bad").exists()
    assert update(learner).digest == update(trainer(tiny_model)).digest


def test_a_skipped_mini_batch_does_not_count_as_trained(tiny_model, update):
    group = [Trajectory(str(p), n, [Sample([2], [5], [p])]) for n, p in enumerate([-1, math.nan])]
    result = update(trainer(tiny_model, optimizer_steps=2), [group])
    assert (result.unused, result.metrics["samples"]) == ({"nan": "non_finite"}, 1)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["lm_head", "embed_tokens", "qkv", "fc1"])
def test_lora_is_refused_where_no_server_applies_it(tiny_vision_model, target):
    with pytest.raises(ConfigError, match=f"'{target}' is no linear layer"):
        trainer(tiny_vision_model, lora_targets=(target,))


@pytest.mark.parametrize(
    ("turn", "signs"),
    [
        ({"entropy": 0.01, "reward": 0.95}, []),
        ({"entropy": 0.01}, ["stuck"]),
        ({"entropy": 5}, ["babble"]),
        ({"reward": 0.1}, ["reward"]),
        ({"clip_fraction": 0.5}, ["clipping"]),
        ({"fresh_logprob_gap": 0.5}, ["gap"]),
    ],
)
def test_each_sign_of_collapse_is_told_once(turn, signs):
    watch, healthy = CollapseWatch(), {"entropy": 1, "reward": 0.4, "fresh_logprob_gap": 0.01}
    history = [healthy] * 6 + [healthy | turn] * 10
    assert [sign for metrics in history for sign in watch.new_signs(metrics)] == signs
