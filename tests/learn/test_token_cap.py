"""`train.update_tokens`: whole groups wait, whole chains are chosen, and nothing is thrown away."""

import pytest
from support.learners import record_gradients, train_config, trainer
from support.runs import game_config

import dart
from dart.learn._chains import chained_tokens, chains_of
from dart.learn._process import load_request
from dart.learn._requests import Trajectory, Update
from dart.records import Image, Sample

pytestmark = pytest.mark.anyio
RED, BLUE = (Image(letter * 64, 8, 8) for letter in "ab")


def episode(name, reward, chains):
    """Each chain has three steps, and its last has 10 tokens."""
    samples = []
    for chain in range(chains):
        prompt = [2 + chain, 7 + reward]
        for _ in range(3):
            samples.append(Sample(prompt, [5, 6], [-1, -1]))
            prompt = [*prompt, 5, 6, 3]
    return Trajectory(name, reward, samples)


def test_a_chain_ends_where_a_prompt_no_longer_holds_the_step_before():
    assert chains_of(episode("", 0, 2).samples) == [[0, 1, 2], [3, 4, 5]]
    assert chained_tokens([episode("", 0, 2), episode("", 0, 1)]) == 30


def test_equal_tokens_of_other_images_are_no_chain():
    first = Sample([1], [2, 9], images=[RED])
    assert chains_of([first, Sample([1, 2, 1], [2], images=[RED, BLUE])]) == [[0, 1]]
    assert chains_of([first, Sample([1, 2, 1], [2], images=[BLUE, BLUE])]) == [[0], [1]]


@pytest.mark.parametrize(("cap", "chains"), [(1, 1), (39, 3), (60, 6)])
def test_a_group_over_the_cap_loses_whole_chains(tiny_model, tmp_path, cap, chains):
    learner = trainer(tiny_model, update_tokens=cap, micro_batch_tokens=1)
    group = [episode("lost", 0, 3), episode("won", 1, 3)]
    metrics = learner.update(Update([group], str(tmp_path / "v"))).metrics
    assert (metrics["samples"], metrics["tokens"]) == (3 * chains, 9 * chains)
    assert metrics.get("set_aside_over_cap", 0) == 18 - 3 * chains


def test_mini_batches_keep_their_chains_whole(tiny_model, tmp_path):
    learner = trainer(tiny_model, update_tokens=60, optimizer_steps=3, micro_batch_tokens=1)
    steps = record_gradients(learner)
    group = [episode("lost", 0, 3), episode("won", 1, 3)]
    metrics = learner.update(Update([group], str(tmp_path / "v"))).metrics
    assert (len(steps), metrics["merged_share"]) == (3, 2 / 3)


@pytest.mark.parametrize(
    ("settings", "caps"),
    [
        (["train.kl=0"], True),
        (["train.update_tokens=99"], False),
        (["train.update_tokens=99", "train.max_samples=768"], True),
    ],
)
def test_max_samples_gives_way_only_where_it_is_not_set(tmp_path, settings, caps):
    config = game_config(tmp_path, None, *settings)
    assert load_request(config, train_config(), tmp_path).caps_samples == caps


@pytest.mark.slow
@pytest.mark.parametrize("staleness", [0, 2])
async def test_groups_that_do_not_fit_wait(tmp_path, vllm, learner, staleness):
    """A group has 4 steps of 5 tokens. Only those begun before the first update may go stale."""
    settings = ["train.groups_per_update=3", "train.update_tokens=45", "rollout.passes=12"]
    settings += ["data.drop_no_signal=false", "eval.episodes=0", f"train.max_staleness={staleness}"]
    summary = await dart.arun(game_config(tmp_path, vllm, *settings))
    assert {len(batch) for batch in learner.batches[:-1]} == {8}
    assert summary.groups["trained"] + summary.groups.get("stale", 0) == 24
    assert summary.groups.get("stale", 0) <= staleness + 1
    episodes = [one.id for group in learner.groups for one in group]
    assert len(set(episodes)) == len(episodes) == 4 * summary.groups["trained"]
