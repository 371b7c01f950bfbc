"""Pacing, staleness, publishing and evaluation, with a stand-in for the torch process."""

import uuid
from contextlib import asynccontextmanager

import anyio
import pytest
from support.fake_env import Hooks
from support.fake_vllm import by_seed, completion, error
from support.runs import game_config, stored_episodes
from support.waiting import until

import dart
from dart.learn import _learner
from dart.learn._requests import Update, Updated
from dart.report import read_timeline
from dart.store import open_for_reading

pytestmark = pytest.mark.anyio


class FakeLearner:
    def __init__(self):
        self.batches = []
        self.loaded = []
        self.script = []
        """For the next updates: an error to raise, or a result."""

    @asynccontextmanager
    async def open(self, *_, **__):
        yield self

    async def call(self, request, reply, *, timeout):
        if not isinstance(request, Update):
            return self.loaded.append(request.checkpoint)
        if self.script and (scripted := self.script.pop(0)):
            if isinstance(scripted, Exception):
                raise scripted
            return scripted
        await anyio.sleep(0.1)
        await anyio.Path(request.checkpoint).mkdir(parents=True, exist_ok=True)
        self.batches.append(request.samples)
        return Updated(uuid.uuid4().hex[:8], {})


@pytest.fixture
def learner(monkeypatch):
    monkeypatch.setattr(_learner, "open_worker", (fake := FakeLearner()).open)
    return fake


@pytest.fixture
def configure(tmp_path, vllm, learner):
    defaults = ["train.groups_per_update=2", "rollout.passes=6", "eval.episodes=3", "eval.every=2"]
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *defaults, *more, hooks=hooks)


async def timeline(config):
    async with open_for_reading(config.run.dir) as reader:
        return await read_timeline(reader)


@pytest.mark.parametrize("bound", [0, 1])
async def test_training_keeps_within_the_staleness_bound(configure, learner, bound):
    summary = await dart.arun(config := configure(f"train.max_staleness={bound}"))
    times = await timeline(config)
    assert times.max_staleness == bound
    assert (times.overlap_seconds > 1e-4) == (bound > 0)
    assert sum(summary.groups.values()) == 12
    assert set(summary.groups) <= {"trained", "no_signal", "stale"}
    assert times.trained_steps == sum(map(len, learner.batches)) == summary.groups["trained"] * 4


async def test_a_straggler_is_dropped_with_its_whole_group(configure, learner):
    hooks = Hooks()

    async def straggle(task, seed):
        if seed % 2 == 0:
            del hooks.on_open
            await until(lambda: len(learner.batches) >= 2)

    hooks.on_open = straggle
    summary = await dart.arun(config := configure("rollout.group_size=8", hooks=hooks))
    assert summary.groups["stale"] >= 1
    assert (await timeline(config)).max_staleness <= 1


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


async def test_a_run_without_signal_ends_untrained(configure, vllm):
    vllm.reply = lambda _: completion("type b")
    summary = await dart.arun(configure())
    assert (summary.groups, summary.adapter, len(summary.evals)) == ({"no_signal": 12}, None, 1)


async def test_a_non_finite_update_makes_no_version(configure, learner):
    learner.script = [Updated(None, {})]
    summary = await dart.arun(configure())
    assert (summary.groups["non_finite"], summary.policy_version) == (2, len(learner.batches))


async def test_a_restarted_learner_takes_up_its_checkpoint(configure, learner):
    learner.script = [None, MemoryError("out")]
    summary = await dart.arun(config := configure())
    assert learner.loaded == [None, str(config.run.dir / "checkpoints" / "v000001")]
    assert [one.error["type"] for one in summary.incidents] == ["MemoryError"]
    assert sum(map(len, learner.batches)) == summary.groups["trained"] * 4


async def test_a_longer_resume_samples_from_the_newest_weights(configure, vllm):
    await dart.arun(configure("train.max_updates=1"))
    vllm.requests.clear()
    vllm.adapters.clear()
    more = ["train.max_updates=6", "rollout.passes=50", "train.keep_checkpoints=2", "eval.every=99"]
    await dart.arun(config := configure(*more))
    assert all(request["model"].startswith("dart-v") for request in vllm.requests)
    kept = sorted(path.name for path in config.run.dir.glob("checkpoints/*"))
    assert kept == ["v000001", "v000005", "v000006"]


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
