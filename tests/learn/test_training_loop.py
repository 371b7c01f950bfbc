"""Pacing, staleness, publishing and evaluation, with a stand-in for the torch process."""

import pytest
from support.fake_env import Hooks
from support.runs import game_config, stored_episodes
from support.waiting import until

import dart
from dart.learn._requests import Updated
from dart.report import read_timeline
from dart.store import open_for_reading
from dart.testing import by_seed, completion, error

pytestmark = pytest.mark.anyio


@pytest.fixture
def configure(tmp_path, vllm, learner):
    defaults = ["train.groups_per_update=2", "rollout.passes=6", "eval.episodes=3", "eval.every=2"]
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *defaults, *more, hooks=hooks)


async def timeline(config):
    async with open_for_reading(config.run.dir) as reader:
        return await read_timeline(reader)


@pytest.mark.slow
@pytest.mark.parametrize("bound", [0, 1])
async def test_training_keeps_within_the_staleness_bound(configure, learner, bound):
    summary = await dart.arun(config := configure(f"train.max_staleness={bound}"))
    times = await timeline(config)
    assert times.max_staleness == bound
    assert (times.overlap_seconds > 1e-4) == (bound > 0)
    assert sum(summary.groups.values()) == 12
    assert set(summary.groups) <= {"trained", "no_signal", "stale"}
    assert times.trained_steps == sum(map(len, learner.batches)) == summary.groups["trained"] * 4


@pytest.mark.slow
async def test_a_straggler_is_dropped_with_its_whole_group(configure, learner):
    hooks = Hooks()

    async def straggle(task, seed):
        if seed % 2 == 0:
            del hooks.on_open
            await until(lambda: len(learner.batches) >= 2)

    hooks.on_open = straggle
    config = configure("rollout.group_size=8", "train.max_staleness=1", hooks=hooks)
    summary = await dart.arun(config)
    assert summary.groups["stale"] >= 1
    assert (await timeline(config)).max_staleness <= 1


@pytest.mark.slow
async def test_evaluations_are_pinned_and_held_out(configure, vllm):
    summary = await dart.arun(config := configure("train.max_updates=3", "rollout.passes=50"))
    assert [(result.version, result.n) for result in summary.evals] == [(0, 3), (2, 3), (3, 3)]
    episodes = await stored_episodes(config)
    held_out = [episode for episode in episodes if episode.split == "eval"]
    assert all(e.group_id.startswith(f"eval-{e.steps[0].policy_version}-") for e in held_out)
    assert len(seeds := {episode.seed for episode in held_out}) == 3
    assert seeds.isdisjoint(e.seed for e in episodes if e.split == "train")
    assert vllm.requests[-1]["model"].startswith("dart-v3-")


async def test_a_last_partial_batch_is_trained(configure):
    summary = await dart.arun(configure("train.groups_per_update=50"))
    assert summary.policy_version == 1
    assert set(summary.groups) <= {"trained", "no_signal"}


@pytest.mark.slow
async def test_a_run_without_signal_ends_untrained(configure, vllm):
    vllm.reply = lambda _: completion("type b")
    summary = await dart.arun(configure())
    assert (summary.groups, summary.checkpoint, len(summary.evals)) == ({"no_signal": 12}, None, 1)


@pytest.mark.slow
@pytest.mark.parametrize(("passes", "warnings"), [(14, 0), (40, 1)])
async def test_a_long_stretch_without_signal_is_told_once(configure, vllm, passes, warnings):
    vllm.reply = lambda _: completion("type b")
    events = []
    config = configure(f"rollout.passes={passes}", "rollout.group_size=2")
    await dart.arun(config, on_event=events.append)
    assert sum(event.kind == "no_signal" for event in events) == warnings


@pytest.mark.slow
async def test_a_non_finite_update_makes_no_version(configure, learner):
    learner.script = [Updated(None, {"skipped_steps": 1})]
    summary = await dart.arun(configure())
    assert (summary.groups["non_finite"], summary.policy_version) == (2, len(learner.batches))


@pytest.mark.slow
async def test_a_run_that_can_train_on_nothing_stops(configure, learner):
    learner.script = [Updated(None, {}, {"id": "too_long"})] * 99
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(configure("rollout.passes=99"))
    assert "in a row trained on nothing (too_long)" in caught.value.error["cause"]["message"]


@pytest.mark.slow
async def test_a_broken_evaluation_task_keeps_no_checkpoint(configure):
    async def break_one_instance(task, seed):
        if seed == next(seed for _, seed in hooks.opened if seed % 2):
            raise OSError("no VM")

    (hooks := Hooks()).on_open = break_one_instance
    more = ["rollout.passes=50", "train.keep_checkpoints=2", "eval.every=1"]
    more += ["rollout.max_attempts=1"]
    for updates in (7, 8):
        summary = await dart.arun(
            config := configure(*more, f"train.max_updates={updates}", hooks=hooks)
        )
    assert len(list(config.run.dir.glob("checkpoints/*"))) <= 4
    assert summary.last_fault["message"] == "no VM"


@pytest.mark.slow
async def test_new_full_weights_wait_for_an_evaluation(configure, vllm):
    reloads = []
    vllm.on_reload = lambda path: reloads.append(path) or (200, {})
    more = ["train.weights=full", "train.max_updates=4", "rollout.passes=50", "eval.episodes=20"]
    await dart.arun(configure(*more, "env.max_concurrent=1", "env.options.seconds=0.01"))
    assert len(reloads) <= len(set(reloads)) + 2  # one may have begun before the evaluation did


@pytest.mark.slow
async def test_a_restarted_learner_takes_up_its_checkpoint(configure, learner):
    learner.script = [None, OSError("out")]
    summary = await dart.arun(config := configure())
    assert learner.loaded == [None, str(config.run.dir / "checkpoints" / "v000001")]
    assert [one.error["type"] for one in summary.incidents] == ["OSError"]
    assert sum(map(len, learner.batches)) == summary.groups["trained"] * 4


@pytest.mark.slow
async def test_micro_batches_shrink_and_a_model_that_never_fits_stops_the_run(configure, learner):
    learner.script = [RuntimeError("CUDA out of memory")]
    summary = await dart.arun(configure("train.max_updates=1"))
    assert [one.micro_batch_tokens for one in learner.settings] == [4096, 20]  # of 8 steps of 5
    assert (summary.policy_version, summary.incidents) == (1, [])
    learner.script = [RuntimeError("CUDA out of memory")] * 99
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(configure("train.max_updates=2"))
    assert "the model does not fit in memory" in caught.value.error["cause"]["message"]


async def test_kept_activations_are_given_up_before_micro_batches_shrink(configure, learner):
    learner.script = [RuntimeError("CUDA out of memory")] * 2
    await dart.arun(configure("train.max_updates=1", "train.gradient_checkpointing=auto"))
    tried = [(one.gradient_checkpointing, one.micro_batch_tokens) for one in learner.settings]
    assert tried == [("auto", 4096), (True, 4096), (True, 20)]


@pytest.mark.slow
async def test_the_best_checkpoint_outlasts_newer_ones(configure, vllm):
    vllm.reply = lambda request: (
        by_seed(request)
        if request["temperature"]
        else completion(f"type {'ba'['-v2-' in request['model']]}")
    )
    more = ["train.max_updates=7", "rollout.passes=50", "train.keep_checkpoints=2", "eval.every=1"]
    summary = await dart.arun(config := configure(*more, "eval.temperature=0"))
    kept = sorted(path.name for path in config.run.dir.glob("checkpoints/*"))
    assert summary.best_checkpoint.endswith("v000002")
    assert {"v000002", "v000006", "v000007"} <= set(kept) <= {f"v00000{n}" for n in (2, 5, 6, 7)}


@pytest.mark.slow
async def test_evaluations_of_full_weights_are_pinned_too(configure, vllm):
    vllm.reply = lambda request: completion(
        f"{by_seed(request)[1]['choices'][0]['message']['content']}\n{vllm.label}"
    )
    more = ["train.weights=full", "rollout.passes=50", "eval.every=1", "env.options.seconds=0.02"]
    await dart.arun(configure(*more, "train.max_updates=3", "eval.episodes=20"))
    # A new exam needs the base model again, from a server that still holds version 3.
    summary = await dart.arun(config := configure(*more, "train.max_updates=5"))
    assert (summary.episodes.fault, summary.evals[0].version, summary.policy_version) == (0, 0, 5)
    for episode in await stored_episodes(config):
        [step] = episode.steps
        label = step.reply.splitlines()[1]
        assert label.startswith(
            f"dart-v{step.policy_version}-" if step.policy_version else ("default", "fake")
        )
        assert episode.split == "train" or episode.group_id.startswith(
            f"eval-{step.policy_version}-"
        )


@pytest.mark.slow
async def test_a_longer_resume_samples_from_the_newest_weights(configure, vllm):
    await dart.arun(configure("train.max_updates=1"))
    vllm.requests.clear()
    vllm.adapters.clear()
    more = ["train.max_updates=6", "rollout.passes=50", "train.keep_checkpoints=2", "eval.every=99"]
    await dart.arun(config := configure(*more))
    assert all(request["model"].startswith("dart-v") for request in vllm.requests)
    kept = sorted(path.name for path in config.run.dir.glob("checkpoints/*"))
    assert kept[-2:] == ["v000005", "v000006"]
    assert not {"v000002", "v000003", "v000004"} & set(kept)


async def test_a_changed_exam_gets_its_own_baseline(configure, vllm):
    vllm.reply = lambda request: (
        by_seed(request) if request["temperature"] else completion("type a")
    )
    await dart.arun(configure("train.max_updates=1"))
    summary = await dart.arun(configure("train.max_updates=1", "eval.temperature=0"))
    assert [(one.version, one.n, one.success_rate) for one in summary.evals] == [
        (0, 3, 1),
        (1, 3, 1),
    ]


async def test_a_final_evaluation_of_only_faults_fails_and_is_repeated(configure, vllm):
    vllm.reply = lambda request: (
        error(400, "no") if "-v1-" in request["model"] else by_seed(request)
    )
    with pytest.raises(dart.RemoteError, match="evaluation of version 1 gave only faults"):
        await dart.arun(config := configure("train.max_updates=1"))
    vllm.reply = by_seed
    assert [(one.version, one.n) for one in (await dart.arun(config)).evals] == [(0, 3), (1, 3)]
