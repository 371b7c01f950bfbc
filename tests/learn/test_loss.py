"""Every variant of the loss, against the formulas written out one token at a time."""

import itertools
import math
import random

import pytest
import torch
from peft import PeftModel
from support.learners import (
    assert_close,
    plain_logprobs,
    random_groups,
    record_gradients,
    samples_of,
    train_config,
    trainer,
)
from support.runs import game_config
from transformers import AutoModelForCausalLM

import dart
from dart.algorithm import kl_estimate, loss_weights
from dart.learn._requests import Update
from dart.learn.trainer._advantage_plugin import AdvantagePlugin
from dart.learn.trainer._loss_plugin import LossPlugin, per_token
from dart.learn.trainer._samples import TrainingSample

CHOICES = {
    "loss": ["grpo", "gspo"],
    "advantage": ["episode", "step"],
    "average": ["episode", "sequence", "token"],
    "importance": ["truncated", "ratio", "off"],
    "dual_clip": [0, 1.5],
    "kl": [0, 0.1],
}
VARIANTS = [dict(zip(CHOICES, one, strict=True)) for one in itertools.product(*CHOICES.values())]
PLAIN = {"dual_clip": 0, "kl": 0}
OTHER_VARIANTS = [
    PLAIN | {"loss": loss, "advantage": advantage, "average": average, "importance": importance}
    for loss, advantage, average, importance in [
        ("grpo", "dr_grpo", "sum", "truncated"),
        ("grpo", "rloo", "episode", "off"),
        ("gspo", "rloo", "sum", "ratio"),
        ("cispo", "episode", "token", "truncated"),
        ("cispo", "dr_grpo", "episode", "ratio"),
        ("cispo", "rloo", "sequence", "off"),
    ]
]


def reference_advantage(group, episode, rule):
    others = [member.reward for member in group if member is not episode]
    if rule == "rloo":
        return episode.reward - sum(others) / len(others)
    if rule == "dr_grpo":
        return episode.reward - (episode.reward + sum(others)) / len(group)
    rewards = []
    for member in group:
        rewards += [member.reward] * (len(member.samples) if rule == "step" else 1)
    mean = sum(rewards) / len(rewards)
    deviation = math.sqrt(sum((r - mean) ** 2 for r in rewards) / (len(rewards) - 1))
    return (episode.reward - mean) / (deviation + 1e-6)


def reference_reply(s, advantage, now, old, sampled, base):
    """The loss of each token."""
    anchor, losses = sampled if s.importance == "ratio" else old, []
    for t in range(len(now)):
        if s.loss == "gspo":  # as its paper has it: one ratio, with the gradient of the whole reply
            ratio = torch.exp(sum(now[i] - anchor[i] for i in range(len(now))) / len(now))
            ratio = ratio.detach() * torch.exp(now[t]) / torch.exp(now[t]).detach()
        else:
            ratio = torch.exp(now[t] - anchor[t])
        clipped = min(max(ratio, 1 - s.clip_low), 1 + s.clip_high)
        loss = max(-advantage * ratio, -advantage * clipped)
        if advantage < 0 and s.dual_clip:
            loss = min(loss, -advantage * s.dual_clip)
        if s.loss == "cispo":
            loss = -advantage * min(ratio.item(), 1 + s.clip_high) * now[t]
        if s.importance == "truncated":
            loss = loss * min(math.exp(old[t] - sampled[t]), s.importance_cap)
        losses.append(loss + s.kl * (torch.exp(base[t] - now[t]) - (base[t] - now[t]) - 1))
    return losses


def reference_loss(s, groups, logprobs):
    """`logprobs` gives a sample's current, old and base logprobs."""
    episodes = []
    for group in groups:
        for episode in group:
            advantage = reference_advantage(group, episode, s.advantage)
            episodes.append([])
            for sample in episode.samples:
                now, old, base = logprobs(sample)
                sampled = sample.logprobs or old
                episodes[-1].append(reference_reply(s, advantage, now, old, sampled, base))
    replies = [reply for episode in episodes for reply in episode]
    if s.average == "sum":
        return sum(loss for reply in replies for loss in reply) / len(episodes)
    units = {
        "episode": [[loss for reply in episode for loss in reply] for episode in episodes],
        "sequence": replies,
        "token": [[loss for reply in replies for loss in reply]],
    }[s.average]
    return sum(sum(unit) / len(unit) for unit in units) / len(units)


@pytest.mark.parametrize(
    "variant", VARIANTS + OTHER_VARIANTS, ids=lambda v: "-".join(map(str, v.values()))
)
def test_value_and_gradient(variant):
    settings, groups = train_config(**variant, importance_cap=1.2), random_groups()
    rng, table = random.Random(1), {}
    for sample in samples_of(groups):
        old = [one + rng.gauss(0, 0.4) for one in sample.logprobs or [-2] * len(sample.reply)]
        now, base = ([one + rng.gauss(0, 0.6) for one in old] for _ in range(2))
        table[id(sample)] = torch.tensor(now, requires_grad=True), old, base
    leaves = [now for now, _, _ in table.values()]
    expected = reference_loss(settings, groups, lambda sample: table[id(sample)])

    advantage = AdvantagePlugin(settings, None)
    advantages = [one for group in groups for one in advantage.of_each_step(group)]
    steps = [
        TrainingSample(sample, advantage=one, old_logprobs=table[id(sample)][1])
        for sample, one in zip(samples_of(groups), advantages, strict=True)
    ]
    episodes = [episode.id for group in groups for episode in group for _ in episode.samples]
    weights = loss_weights([len(one.sample.reply) for one in steps], episodes, settings.average)
    logprobs = torch.cat(leaves)
    base = torch.tensor([one for _, _, bases in table.values() for one in bases])
    plugin = LossPlugin(settings, None)
    losses = plugin.of_each_token(plugin.tokens(steps, logprobs, torch.ones_like(logprobs)))
    losses = losses + settings.kl * kl_estimate(logprobs, base)
    found = (losses * per_token(steps, weights, "cpu")).sum()

    assert 0 < plugin.take_means().result()["loss/clip_fraction"] < 1
    assert found.item() == pytest.approx(expected.item(), abs=1e-5)
    gradients = (torch.cat(torch.autograd.grad(loss, leaves)) for loss in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("variant", random.Random(0).sample(VARIANTS, 6), ids=str)
@pytest.mark.parametrize("weights", ["lora", "full"])
def test_the_learner_computes_that_loss_on_a_real_model(tiny_model, tmp_path, weights, variant):
    variant = variant | {"weights": weights, "max_grad_norm": 1e6, "micro_batch_tokens": 14}
    learner, groups = trainer(tiny_model, **variant), random_groups()
    learner.update(Update(random_groups(1), str(tmp_path / "1")))  # away from the base model
    gradients = record_gradients(learner)
    metrics = learner.update(Update(groups, str(tmp_path / "2"))).metrics

    base = AutoModelForCausalLM.from_pretrained(tiny_model)
    model = AutoModelForCausalLM.from_pretrained(
        tmp_path / "1" if weights == "full" else tiny_model
    )
    if weights == "lora":
        model = PeftModel.from_pretrained(model, tmp_path / "1", is_trainable=True)

    def logprobs(sample):
        now = plain_logprobs(model, sample.prompt, sample.reply)
        return now, now.tolist(), plain_logprobs(base, sample.prompt, sample.reply).tolist()

    (loss := reference_loss(train_config(**variant), groups, logprobs)).backward()
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_close(gradients[0], {n: p.grad for n, p in model.named_parameters() if p.requires_grad})


def test_the_entropy_bonus_reaches_steps_with_no_advantage_too(tiny_model, tmp_path):
    settings = {"weights": "full", "average": "token", "max_grad_norm": 1e6}
    learner = trainer(tiny_model, entropy_bonus=0.3, advantage="dr_grpo", **settings)
    groups = random_groups()
    for episode in groups[0]:
        episode.reward = 1
    gradients = record_gradients(learner)
    metrics = learner.update(Update(groups, str(tmp_path / "1"))).metrics

    model = AutoModelForCausalLM.from_pretrained(tiny_model)

    def logprobs(sample):
        now = plain_logprobs(model, sample.prompt, sample.reply)
        return now, now.tolist(), now.tolist()

    def entropies(sample):
        logits = model(torch.tensor([sample.prompt + sample.reply])).logits[0]
        return torch.distributions.Categorical(logits=logits[len(sample.prompt) - 1 : -1]).entropy()

    loss = reference_loss(train_config(advantage="dr_grpo", **settings), groups, logprobs)
    loss = loss - 0.3 * torch.cat([entropies(sample) for sample in samples_of(groups)]).mean()
    loss.backward()
    assert metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert_close(gradients[0], {name: one.grad for name, one in model.named_parameters()})


@pytest.mark.parametrize(
    ("schedule", "factors"),
    [
        ("constant", [1 / 3, 2 / 3, 1, 1, 1]),
        ("linear", [1 / 3, 2 / 3, 1, 2 / 3, 1 / 3]),
        ("cosine", [1 / 3, 2 / 3, 1, 0.75, 0.25]),
    ],
)
def test_the_learning_rate_follows_its_schedule(tiny_model, tmp_path, schedule, factors):
    for version, factor in enumerate(factors):
        settings = {"lr_schedule": schedule, "lr_warmup": 2, "max_updates": 5}
        learner = trainer(tiny_model, weights="full", **settings)
        head = learner._policy_model.trained()["lm_head.weight"]
        before = head.detach().clone()
        metrics = learner.update(Update(random_groups(), str(tmp_path / "1"), version)).metrics
        moved = (head.detach() - before).abs().max().item()  # Adam's first step is its rate
        assert [moved, metrics["learning_rate"]] == pytest.approx([0.001 * factor] * 2, rel=1e-3)


def test_a_falling_rate_needs_the_runs_length(tmp_path):
    with pytest.raises(dart.ConfigError, match=r"Set train\.max_updates"):
        game_config(tmp_path, None, "train.lr_schedule=linear")
