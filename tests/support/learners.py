"""The learner's engine in this process, and batches for it."""

import random

import torch
from msgspec.structs import replace

from dart.config import TrainConfig
from dart.learn._requests import Load, Trajectory
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._trainer import Trainer
from dart.records import Sample


def train_config(**settings):
    return TrainConfig(**{"learning_rate": 0.001, "device": "cpu"} | settings)


def trainer(model, checkpoint=None, folder="", entropy_share=1, images=None, **settings):
    load = Load(str(model), train_config(**settings), str(folder), images or {}, entropy_share)
    return Trainer(replace(load, checkpoint=checkpoint and str(checkpoint)), ProcessGroup())


def plain_logprobs(model, prompt, reply, **inputs):
    logprobs = model(torch.tensor([prompt + reply]), **inputs).logits[0].log_softmax(-1)
    return logprobs[range(len(prompt) - 1, len(prompt) + len(reply) - 1), reply]


def random_groups(seed=0):
    """Episodes and replies of unequal lengths, sampled by other weights, and one from the pool."""
    rng = random.Random(seed)

    def sample(pooled):
        prompt = [2, 3, 4, *rng.choices([5, 6], k=rng.randint(0, 4))]
        reply = rng.choices([5, 6, 7], k=rng.randint(1, 4))
        return Sample(prompt, reply, [] if pooled else [rng.uniform(-5, -1) for _ in reply])

    def episode(name, reward):
        return Trajectory(name, reward, [sample(name == "1.2") for _ in range(rng.randint(1, 4))])

    rewards = [[1, 0, 0.5, 0], [0, 0, 1]]
    return [[episode(f"{g}.{n}", r) for n, r in enumerate(of)] for g, of in enumerate(rewards)]


def samples_of(groups):
    return [sample for group in groups for episode in group for sample in episode.samples]


def record_gradients(learner):
    """One dict for each optimizer step from now on."""
    recorded, trained = [], learner._policy_model.trained()
    learner._optimizer.register_step_pre_hook(
        lambda *_: recorded.append({name: one.grad.clone() for name, one in trained.items()})
    )
    return recorded


def assert_close(found, expected, tolerance=1e-4):
    """Relative to the largest entry."""
    assert found.keys() == expected.keys()
    largest = max(value.abs().max() for value in expected.values())
    assert largest > 0
    assert max((found[name] - expected[name]).abs().max() for name in found) < tolerance * largest
