"""`data.sampler`: dart's shuffled passes, and a user's curriculum."""

import hashlib
import itertools
import random
import sys
import time
from collections import Counter

import pytest
from support.fake_env import Hooks
from support.runs import game_config, run_dart, stored_episodes, write_config

import dart
from dart._support.seeds import derive_seed
from dart.algorithm import EpisodeResult
from dart.records import Task
from dart.report import format_summary
from dart.rollout._sampler import TaskSampler

pytestmark = pytest.mark.anyio
SAMPLERS = """\
from dart.algorithm import report_metric
from dart.records import Task

seen = []

def raises(state):
    return state.results["unknown"]

def gives_an_id(state):
    return state.tasks[0].id

def invents(state):
    return Task("invented")

def remembers(state):
    seen.extend(state.tasks)
    return seen[0]

def first(state):
    seen.append(dict(state.results))
    return state.tasks[0]

def named(state, options):
    report_metric("choices", len(state.tasks))
    return next(task for task in state.tasks if task.id == options["task"])

def sometimes_solved(state):
    def weight(task):
        p = state.mean_reward(task)
        return 1 if p is None else p * (1 - p) + 0.02

    candidates = state.rng.sample(state.tasks, min(len(state.tasks), 64))
    return state.rng.choices(candidates, [weight(task) for task in candidates])[0]

def edits(state):
    return Task(state.tasks[0].id, {"level": 9})
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def samplers(tmp_path, monkeypatch):
    (tmp_path / "samplers.py").write_text(SAMPLERS)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("samplers", None)


def sampler_of(tmp_path, count, *settings):
    config = game_config(tmp_path, None, *settings)
    return TaskSampler(config, [Task(f"task-{number}") for number in range(count)])


def groups_of(sampler):
    while sampler.has_more():
        yield sampler.next_group(version=0)


def test_the_default_has_the_released_order_ids_and_seeds(tmp_path):
    expected = []
    for number in range(3):
        ids = [f"task-{n}" for n in range(20)]
        for id in random.Random(derive_seed("order", 7, number)).sample(ids, 20):
            name = f"train-{number}-{hashlib.sha256(id.encode()).hexdigest()[:16]}"
            expected.append((name, id, derive_seed("train", 7, number, id) & ~1))
    sampler = sampler_of(tmp_path, 20, "run.seed=7", "rollout.passes=3")
    assert [(group.id, group.task_id, group.seed) for group in groups_of(sampler)] == expected


@pytest.mark.parametrize("name", ["shuffle", "samplers:sometimes_solved", "samplers:first"])
def test_a_resume_at_any_point_goes_on_with_the_same_groups(tmp_path, name):
    settings = [f"data.sampler={name}", "rollout.passes=3"]
    whole = list(groups_of(sampler_of(tmp_path, 5, *settings)))
    assert len({group.id for group in whole}) == len({group.seed for group in whole}) == 15
    assert all(group.seed % 2 == 0 for group in whole)
    for stop in range(16):
        resumed = sampler_of(tmp_path, 5, *settings)
        resumed.resume(group.id for group in whole[:stop])
        assert list(groups_of(resumed)) == whole[stop:]


def test_a_curriculum_prefers_the_task_that_is_sometimes_solved(tmp_path):
    sampler = sampler_of(tmp_path, 3, "data.sampler=samplers:sometimes_solved", "rollout.passes=99")
    for task, rewards in enumerate([[0, 0], [0, 1], [1, 1]]):
        for reward in rewards:
            sampler.note_result(f"task-{task}", EpisodeResult(reward, 1))
    counts = Counter(group.task_id for group in groups_of(sampler))
    assert counts.total() == 297
    assert counts["task-1"] > 230  # 27 parts in 31


@pytest.mark.slow
@pytest.mark.parametrize("name", ["shuffle", "samplers:sometimes_solved"])
def test_a_choice_costs_the_same_among_100_000_tasks(tmp_path, name):
    def seconds(count):
        sampler = sampler_of(tmp_path, count, f"data.sampler={name}")
        assert sampler.has_more()
        began = time.process_time()
        assert len(list(itertools.islice(groups_of(sampler), 1000))) == 1000
        return time.process_time() - began

    assert seconds(100_000) < 10 * seconds(1000) + 0.05


@pytest.mark.slow
async def test_results_and_repeats_outlast_a_resume(tmp_path, vllm, store_setting, monkeypatch):
    monkeypatch.setattr("dart.store._history._RESULTS_AT_ONCE", 3)
    settings = [*store_setting, "data.sampler=samplers:first", "env.max_concurrent=1"]
    for passes in (1, 3, 4):
        await dart.arun(
            config := game_config(tmp_path, vllm, *settings, f"rollout.passes={passes}")
        )
    episodes = await stored_episodes(config)
    assert {episode.task_id for episode in episodes} == {"one"}
    assert len({(episode.seed, episode.member) for episode in episodes}) == len(episodes) == 32
    results = [EpisodeResult(episode.reward, len(episode.steps)) for episode in episodes]
    seen = sys.modules["samplers"].seen
    assert seen[0] == {}
    assert seen[2] == {"one": tuple(reversed(results[:8]))}  # the first choice after a resume
    assert len(seen[5]["one"]) > 8
    assert seen[6] == {"one": tuple(reversed(results[8:24]))}


async def test_a_task_that_is_set_aside_is_offered_no_more(tmp_path, vllm):
    async def break_one(task, seed):
        if task.id == "one":
            raise OSError("no VM")

    (hooks := Hooks()).on_open = break_one
    settings = ["data.sampler=samplers:first", "rollout.max_attempts=1", "env.max_concurrent=1"]
    config = game_config(tmp_path, vllm, *settings, "rollout.passes=3", hooks=hooks)
    summary = await dart.arun(config)
    assert list(summary.set_aside) == ["one"]
    assert summary.groups == {"set_aside": 1, "complete": 3}


async def test_options_go_in_and_metrics_come_out(tmp_path, vllm, learner):
    settings = ["data.sampler=samplers:named", "train.options.task=two", "eval.episodes=0"]
    config = game_config(tmp_path, vllm, *settings, "data.drop_no_signal=false")
    summary = await dart.arun(config)
    assert {episode.task_id for episode in await stored_episodes(config)} == {"two"}
    assert summary.metrics["sampler/choices"] == 2
    assert "sampler/choices 2" in format_summary(summary)
    assert '"sampler/choices"' in (config.run.dir / "logs" / "dart.jsonl").read_text()


MISTAKES = {
    "edits": "data.sampler gave a changed copy of the task 'one'. It must give one Task",
    "raises": "samplers.py:7: data.sampler raised KeyError: 'unknown'",
    "gives_an_id": "samplers.py:9: data.sampler gave 'one'. It must give one Task of state.tasks.",
    "invents": "samplers.py:12: data.sampler gave the task 'invented', which is no training task.",
}


@pytest.mark.parametrize("name", MISTAKES)
async def test_a_mistake_stops_the_run_with_its_place(tmp_path, vllm, name):
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(game_config(tmp_path, vllm, f"data.sampler=samplers:{name}"))
    assert MISTAKES[name] in caught.value.error["message"]


@pytest.mark.parametrize(
    ("name", "exit_code", "words"),
    [
        ("sometimes_solved", 0, "made-up groups"),
        ("raises", 1, MISTAKES["raises"]),
        ("remembers", 1, "gave the task 'one', which is set aside"),
    ],
)
@pytest.mark.slow
def test_doctor_tries_the_sampler(tmp_path, vllm, name, exit_code, words):
    text = f'data.sampler = "samplers:{name}"\nrollout.passes = 20\n'
    result = run_dart("doctor", write_config(tmp_path, vllm, text), cwd=tmp_path)
    assert words in result.stdout
    assert result.returncode == exit_code
