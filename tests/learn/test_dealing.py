"""Which steps share a pass, which process makes it, and when its images are encoded."""

import random

import pytest
import torch
from support.fake_env import Hooks
from support.learners import assert_close, record_gradients, trainer
from support.runs import game_config, png
from support.vision import noise_png

import dart
from bench.gpu.dry._update import count_update
from dart.learn._requests import Prepare, Trajectory, Update, images_of
from dart.learn.trainer._cost import PassCost
from dart.learn.trainer._dealing import deal, duration
from dart.learn.trainer._packing import MicroBatch, pack
from dart.learn.trainer._samples import TrainingSample
from dart.models._inputs import ModelInputs
from dart.records import Message, Sample
from dart.store import RunFolder

only_qwen = pytest.mark.parametrize("tiny_vision_model", ["qwen"], indirect=True)
OF_A_7B = PassCost(overhead=700, attention=1 / 21_000)


def entry(shared, own, mark):
    keys = [1] * shared + [mark] * own
    return TrainingSample(Sample(keys, [2])), ModelInputs(keys, torch.arange(len(keys)), {})


@pytest.mark.parametrize(
    ("shared", "own", "passes"),
    [(400, 14_000, 2), (14_000, 100, 1), (0, 200, 1)],
    ids=["long and apart", "long and alike", "short"],
)
def test_a_mask_is_used_only_where_it_costs_less(shared, own, passes):
    entries = [entry(shared, own, mark) for mark in (3, 4)]
    assert len(list(pack(entries, 32_768, 32_768, OF_A_7B))) == passes


def length(batch):
    return len(batch.keys)


@pytest.mark.parametrize("in_lockstep", [False, True])
@pytest.mark.parametrize("home", [None, 0], ids=["no images", "all images in one process"])
def test_every_batch_is_dealt_once_and_evenly(in_lockstep, home):
    rng = random.Random(0)
    batches = [MicroBatch([0] * rng.randint(100, 900), steps=[number]) for number in range(200)]
    shares = deal(batches, 3, length, lambda batch: home, in_lockstep=in_lockstep)
    assert sorted(step for own in shares for one in own for step in one.steps) == [*range(200)]
    longest = duration(shares, length, in_lockstep=in_lockstep)
    assert sum(map(length, batches)) / 3 / longest > 0.97
    if in_lockstep:
        assert [len(own) for own in shares] == [67] * 3


@pytest.mark.slow
def test_the_osworld_preset_trains_on_every_step_at_a_third_of_the_tokens():
    counted = count_update(groups=2)
    assert counted["trained_steps"] == counted["played_steps"] > 300
    assert counted["tokens_per_step"] <= 5500
    assert counted["with_a_mask"] == 0
    assert counted["whole_on_3"]["balance"] > 0.97
    assert counted["whole_on_3"]["encodings_per_image"] < 1.15


def group_with_images(learner, folder):
    images = [RunFolder(folder).save_image(noise_png(seed)) for seed in range(4)]
    samples = learner.tokenize([([Message("user", (image,))], "ok") for image in images]).samples
    return [Trajectory(str(n), n, [sample]) for n, sample in enumerate(samples)]


@pytest.mark.slow
@only_qwen
def test_images_that_are_encoded_ahead_cost_the_update_nothing(tiny_vision_model, tmp_path):
    gradients = []
    for is_ahead in (False, True):
        learner = trainer(tiny_vision_model, folder=tmp_path)
        features = learner._policy_model.input_builder.features
        group = group_with_images(learner, tmp_path)
        if is_ahead:
            learner.prepare([images_of(one) for one in group])
        before = features.images_encoded
        gradients += [record_gradients(learner)]
        learner.update(Update([group], str(tmp_path / "v")))
        assert features.images_encoded - before == (0 if is_ahead else 4)
    assert_close(gradients[1][0], gradients[0][0], tolerance=1e-6)


@only_qwen
def test_no_more_is_encoded_ahead_than_the_cache_keeps(tiny_vision_model, tmp_path):
    learner = trainer(tiny_vision_model, folder=tmp_path, image_cache_gib=1e-9)
    learner.prepare([images_of(one) for one in group_with_images(learner, tmp_path)])
    assert learner._policy_model.input_builder.features.images_encoded == 1


@pytest.mark.anyio
async def test_an_idle_learner_is_sent_the_images_of_waiting_groups(
    tmp_path, vllm, learner, monkeypatch
):
    requests = []
    call = learner.call

    async def noting(request, reply, *, timeout):
        requests.append(request)
        return await call(request, reply, timeout=timeout)

    monkeypatch.setattr(learner, "call", noting)
    hooks = Hooks()
    hooks.screenshot = png()
    settings = ["env.observe=screenshot", "env.max_concurrent=1", "env.options.seconds=0.02"]
    settings += ["train.groups_per_update=2", "data.drop_no_signal=false", "eval.episodes=0"]
    await dart.arun(game_config(tmp_path, vllm, *settings, hooks=hooks))
    _, prepare, update = requests
    assert prepare == Prepare([images_of(one) for one in update.groups[0]])
