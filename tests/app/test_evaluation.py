"""`dart eval`, the split of tasks, and whether the intervals mean what they say."""

import json
import random

import anyio
import pytest
from support.fake_env import Hooks
from support.runs import game_config, run_dart, stored_episodes, write_config

import dart
from dart import app
from dart._support.stats import Tally, paired_interval, pass_at, rate_interval
from dart.report import format_scores, to_scores
from dart.testing import MODEL, completion

pytestmark = pytest.mark.anyio
FIXED = "env.options.varies=false"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, vllm):
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *more, hooks=hooks)


async def evaluate(config, *wanted):
    return to_scores(await app.evaluate(config, wanted or [None], app.Observer()))


def play(rng, chance, n):
    return Tally(sum(rng.random() < chance for _ in range(n)), n)


def test_the_change_is_the_difference_of_the_rates_however_often_tasks_are_played():
    before, after = [Tally(4, 4), Tally(0, 1), Tally(0, 1)], [Tally(0, 4), Tally(1, 1), Tally(1, 1)]
    difference = rate_interval(after)[0] - rate_interval(before)[0]
    assert paired_interval(list(zip(before, after, strict=True)))[0] == pytest.approx(difference)


@pytest.mark.parametrize("which", ["~nobody9/x", "x" * 300, "v000003", "3", "."])
async def test_what_is_no_checkpoint_is_refused(configure, which):
    with pytest.raises(dart.ConfigError, match="Give base, latest, best"):
        await evaluate(configure(), which)


@pytest.mark.slow
async def test_a_new_split_of_a_trained_run_is_told(configure, learner):
    settings = ["train.groups_per_update=1", "rollout.passes=3", "eval.episodes=1", FIXED]
    for listed in ("one,two", "one,two,three"):
        split = ["eval.held_out=0.6"] * ("three" in listed) or ["eval.episodes=0"]
        await dart.arun(config := configure(*settings, f"tasks.names={listed}", *split))
    assert "are also training tasks" in (config.run.dir / "logs" / "dart.jsonl").read_text()


def test_known_values():
    assert rate_interval([Tally(1, 1)] * 8 + [Tally(0, 1)] * 2) == pytest.approx(
        (0.8, 0.4902, 0.9433), abs=1e-4
    )
    assert rate_interval([Tally(50, 50)] * 3) == rate_interval([Tally(1, 1)] * 3)
    assert [pass_at(k, Tally(1, 4)) for k in (1, 2, 4)] == [0.25, 0.5, 1]
    assert paired_interval([(Tally(0, 1), Tally(1, 1))] * 2)[1] < 0


@pytest.mark.slow
@pytest.mark.parametrize(("tasks", "repeats"), [(8, 8), (30, 8), (100, 1)])
def test_intervals_cover_the_truth_when_tasks_differ(tasks, repeats):
    rng, covered, naive, paired = random.Random(0), 0, 0, 0
    for _ in range(500):
        chances = [rng.betavariate(0.2, 0.3) for _ in range(tasks)]  # most always win or lose
        trials = [play(rng, chance, repeats) for chance in chances]
        _, low, high = rate_interval(trials)
        covered += low <= 0.4 <= high
        _, low, high = rate_interval([Tally(n < t.wins, 1) for t in trials for n in range(t.n)])
        naive += low <= 0.4 <= high
        better = [play(rng, chance + (1 - chance) / 4, repeats) for chance in chances]
        _, low, high = paired_interval(list(zip(trials, better, strict=True)))
        paired += low <= 0.15 <= high
    assert 0.93 < covered / 500 < 0.99
    assert paired / 500 > 0.93
    assert naive / 500 < 0.8 or repeats == 1


async def test_domains_repeats_and_faults(configure, store_setting):
    async def on_open(task, seed):
        hooks.reward = lambda _: float(task.domain == "easy")
        if task.id == "hard/broken":
            raise OSError("no VM")

    (hooks := Hooks()).on_open = on_open
    settings = ["tasks.names=easy/a,easy/b,hard/c,hard/broken", "env.max_concurrent=1", FIXED]
    settings += store_setting
    config = configure(*settings, "eval.repeats=2", "rollout.max_attempts=2", hooks=hooks)
    [score] = (scores := await evaluate(config)).results
    assert (score.scored.n, score.scored.trials, score.scored.success_rate) == (6, 3, 2 / 3)
    assert (score.with_faults.n, score.with_faults.success_rate) == (8, 0.5)
    assert [
        (d.scored.success_rate, d.scored.n, d.with_faults.n) for d in score.domains.values()
    ] == [(1, 4, 4), (0, 2, 4)]
    assert (score.faulted_attempts, score.pass_at, scores.warning) == (4, {1: 0.5, 2: 0.5}, None)
    assert "2 episodes were never scored" in format_scores(scores)

    hooks.opened.clear()
    del hooks.on_open
    assert (await evaluate(config)).results[0].scored.n == 8
    assert [task for task, _ in hooks.opened] == ["hard/broken"] * 2


async def test_it_resumes_where_it_was_stopped(configure):
    async def stop_at_the_sixth(task, seed):
        if len(hooks.opened) == 6:
            scope.cancel()

    (hooks := Hooks()).on_open = stop_at_the_sixth
    config = configure("eval.episodes=10", "env.max_concurrent=1", hooks=hooks)
    with anyio.CancelScope() as scope:
        await evaluate(config)
    assert (await evaluate(config)) == (again := await evaluate(config))
    assert (again.results[0].scored.n, len(hooks.opened)) == (10, 11)
    await evaluate(configure("eval.episodes=10", "env.options.level=2", hooks=hooks))
    assert len(hooks.opened) == 21


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["lora", "full"])
async def test_two_checkpoints_are_compared_in_pairs(configure, vllm, learner, weights):
    def by_weights(request):
        trained = request["model"] != MODEL or vllm.label.startswith("dart-")
        return completion("type a" if trained else "type b")

    settings = [f"train.weights={weights}", "train.max_updates=1", "rollout.passes=9"]
    await dart.arun(configure(*settings, "eval.episodes=0"))
    vllm.reply = by_weights
    vllm.adapters.clear()
    scores = await evaluate(configure(*settings, "eval.episodes=20"), "base", None)
    found = [(one.name, one.scored.success_rate) for one in scores.results]
    assert found == [(MODEL, 0), ("version 1", 1)]
    assert (scores.change.n, scores.change.difference, scores.change.low > 0.5) == (20, 1, True)
    assert (vllm.adapters, vllm.label.startswith("dart-")) == ({}, False)


@pytest.mark.slow
async def test_held_out_tasks_are_never_trained_on(configure, learner):
    async def tasks_by_split(*more):
        names = "tasks.names=a,b,c,d,e,f,g,h"
        await dart.arun(config := configure(names, "train.lora_rank=8", "eval.episodes=4", *more))
        episodes = await stored_episodes(config)
        return [{e.task_id for e in episodes if e.split == split} for split in ("train", "eval")]

    train, held = await tasks_by_split("eval.held_out=0.25")
    assert (len(train), len(held), train & held) == (6, 2, set())
    assert [train, held] == await tasks_by_split("eval.held_out=0.25", "run.seed=1", "run.dir=1")
    assert [train, held] != await tasks_by_split(
        "eval.held_out=0.25", "eval.split_seed=1", "run.dir=2"
    )


@pytest.mark.slow
async def test_overlap_with_training_tasks_is_told(configure, learner, tmp_path):
    (tmp_path / "test.json").write_text('["two", "three", "four"]')
    config = configure("train.lora_rank=8", "eval.file=test.json", FIXED)
    scores = await evaluate(config)
    assert scores.warning.startswith("1 of the 3 evaluation tasks are also training tasks")
    await dart.arun(config)
    assert scores.warning in (config.run.dir / "logs" / "dart.jsonl").read_text()
    assert {e.task_id for e in await stored_episodes(config) if e.split == "train"} == {
        "one",
        "two",
    }


@pytest.mark.slow
def test_the_command(tmp_path, vllm):
    result = run_dart("eval", write_config(tmp_path, vllm), "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["results"][0]["scored"]["n"] == 60
    result = run_dart("eval", "config.toml", "--checkpoint=best", cwd=tmp_path)
    assert (result.returncode, "has no best checkpoint" in result.stderr) == (2, True)
