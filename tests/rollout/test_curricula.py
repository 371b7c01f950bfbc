"""`data.sampler = "frontier"`, and `data.weights`."""

import itertools
import sys
from collections import Counter

import pytest
from support.runs import game_config, stored_episodes

import dart
from dart.algorithm import EpisodeResult, frontier_weight
from dart.records import Group, Task
from dart.rollout._adapt import adapt_group
from dart.rollout._sampler import TaskSampler
from dart.tasks import split_tasks

pytestmark = pytest.mark.anyio
FRONTIER = "data.sampler=frontier"
BOTH = pytest.mark.parametrize("name", ["shuffle", "frontier"])
SAMPLERS = """\
seen = []

def first(state):
    seen.append(state)
    return state.tasks[0]

def keeps_its_first(state):
    seen.extend(state.tasks)
    return seen[0]
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def own_samplers(tmp_path, monkeypatch):
    (tmp_path / "own.py").write_text(SAMPLERS)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("own", None)


def tasks_of(**sizes):
    return [Task(f"{name}/{n}", domain=name) for name, size in sizes.items() for n in range(size)]


def sampler_of(tmp_path, tasks, *settings):
    config = game_config(tmp_path, None, "rollout.group_size=4", "rollout.passes=999", *settings)
    return TaskSampler(config, tasks)


def domain_of(group):
    return group.task_id.partition("/")[0]


def by_domain(group, member):
    """Only the domain `mixed` has rewards that differ within a group."""
    return {"mixed": member % 2, "solved": 1, "varied": group.seed % 7}.get(domain_of(group), 0)


def note(sampler, group, reward=by_domain):
    for member in range(group.size):
        sampler.note_result(group.task_id, EpisodeResult(reward(group, member), 1, group.id))


def play(sampler, count, reward=by_domain):
    groups = []
    while len(groups) < count and sampler.has_more():
        groups.append(sampler.next_group(version=0))
        note(sampler, groups[-1], reward)
    return groups


@pytest.mark.parametrize(
    ("newest_first", "weight"),
    [
        ([], 1),
        ([[0, 0, 0, 1], [0] * 4], 1),
        ([[0] * 4, [0, 0, 0, 1]], 1 / 4),
        ([[5] * 4, [-2] * 4], 1 / 16),
        ([[0, 0], [0, 0, 0, 1]], 1 / 2),  # its newest group is under way
        ([[0] * 4] * 9, 1 / 256),
    ],
)
def test_each_group_of_equal_rewards_divides_the_weight_by_four(newest_first, weight):
    recent = [
        EpisodeResult(reward, 1, str(number))
        for number, rewards in enumerate(newest_first)
        for reward in rewards
    ]
    assert frontier_weight(recent, group_size=4) == weight


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (100, -250), (0.001, 7)])
def test_frontier_prefers_rewards_that_differ_within_a_group(tmp_path, scale, shift):
    sampler = sampler_of(tmp_path, tasks_of(mixed=2, solved=6, failed=6, varied=6), FRONTIER)
    groups = play(sampler, 600, lambda group, member: by_domain(group, member) * scale + shift)
    late = groups[200:]
    assert 0.8 < sum(domain_of(group) == "mixed" for group in late) / len(late) < 0.92
    assert len({group.task_id for group in late}) >= 18  # and it revisits the rest


def test_frontier_tries_every_task_once_although_no_result_is_in(tmp_path):
    sampler = sampler_of(tmp_path, tasks_of(new=10), FRONTIER)
    begun = [sampler.next_group(0).task_id for _ in range(30) if sampler.has_more()]
    assert list(Counter(begun).values()) == [3] * 10


def test_frontier_finds_a_task_that_has_come_within_reach(tmp_path):
    sampler = sampler_of(tmp_path, tasks_of(mixed=1, failed=8, late=1), FRONTIER)
    play(sampler, 200)
    groups = play(sampler, 300, lambda group, member: member * (domain_of(group) == "late"))
    assert Counter(map(domain_of, groups[200:]))["late"] > 75


def test_with_revisit_1_frontier_is_the_shuffle(tmp_path):
    tasks = tasks_of(mixed=2, failed=5)
    shuffled = play(sampler_of(tmp_path, tasks), 50)
    assert play(sampler_of(tmp_path, tasks, FRONTIER, "data.revisit=1"), 50) == shuffled


@BOTH
@pytest.mark.parametrize("weights", [[], ["data.weights={mixed = 3, solved = 0.5}"]])
def test_a_resume_at_any_point_goes_on_with_the_same_groups(tmp_path, name, weights):
    tasks = tasks_of(mixed=3, solved=4, failed=2)
    settings = [f"data.sampler={name}", *weights]
    whole = play(sampler_of(tmp_path, tasks, *settings), 30)
    assert len({group.id for group in whole}) == len({group.seed for group in whole}) == 30
    for stop in range(0, 30, 2):
        resumed = sampler_of(tmp_path, tasks, *settings)
        resumed.resume(group.id for group in whole[:stop])
        for group in whole[:stop]:
            note(resumed, group)
        assert play(resumed, 30 - stop) == whole[stop:]


@BOTH
def test_a_weight_is_a_domains_share_whatever_its_size(tmp_path, name):
    tasks = tasks_of(failed=2, mixed=50, unnamed=7)
    weights = "data.weights={failed = 5, mixed = 2}"
    groups = play(sampler_of(tmp_path, tasks, f"data.sampler={name}", weights), 400)
    for start in range(0, 400, 80):
        counts = Counter(map(domain_of, groups[start : start + 80]))
        assert counts == pytest.approx({"failed": 50, "mixed": 20, "unnamed": 10}, abs=2)


def test_a_domains_tasks_take_turns_and_a_pass_keeps_its_length(tmp_path):
    settings = ["data.weights={small = 1}", "rollout.passes=1"]
    groups = play(sampler_of(tmp_path, tasks_of(small=4, large=36), *settings), 99)
    assert len(groups) == 40
    small = [group.task_id for group in groups if domain_of(group) == "small"]
    assert all(len(set(small[start : start + 4])) == 4 for start in range(0, 16, 4))
    assert len({group.task_id for group in groups}) == 4 + 40 - len(small)


@BOTH
def test_a_domain_that_is_set_aside_gives_its_share_to_the_rest(tmp_path, name):
    settings = [f"data.sampler={name}", "data.weights={broken = 9}"]
    sampler = sampler_of(tmp_path, tasks_of(broken=2, mixed=2), *settings)
    play(sampler, 3)
    sampler.leave_out({"broken/0", "only-evaluated"})
    assert "broken/0" not in {group.task_id for group in play(sampler, 20)}
    sampler.leave_out({"broken/0", "only-evaluated", "broken/1"})
    assert list(map(domain_of, play(sampler, 20))) == ["mixed"] * 20


def test_a_users_sampler_chooses_within_the_domain(tmp_path, own_samplers):
    settings = ["data.sampler=own:first", "data.weights={mixed = 3}", "rollout.success_at=0.5"]
    tasks = tasks_of(mixed=2, failed=2)
    counts = Counter(group.task_id for group in play(sampler_of(tmp_path, tasks, *settings), 40))
    assert counts == pytest.approx({"mixed/0": 30, "failed/0": 10}, abs=1)
    state = sys.modules["own"].seen[-1]
    assert (state.weights, state.group_size, state.success_at) == ({"mixed": 3}, 4, 0.5)
    assert [state.success_rate(task) for task in tasks] == [0.5, None, 0, None]


def test_a_users_sampler_cannot_overrule_the_weights(tmp_path, own_samplers):
    settings = ["data.sampler=own:keeps_its_first", "data.weights={a = 1}"]
    with pytest.raises(Exception, match=r"is not of the domain that data\.weights chose"):
        play(sampler_of(tmp_path, tasks_of(a=1, b=1), *settings), 5)


def test_a_weight_of_0_leaves_a_domain_out_of_training_only(tmp_path):
    tasks = tasks_of(a=1, b=5, c=2)
    split = split_tasks(game_config(tmp_path, None, "data.weights={c = 0}"), tasks)
    assert (split.train, split.eval) == (tasks[:6], tasks)
    without = play(sampler_of(tmp_path, split.train, "data.weights={c = 0}"), 20)
    assert without == play(sampler_of(tmp_path, tasks[:6]), 20)


@pytest.mark.parametrize(
    ("weights", "tasks", "words"),
    [
        ("{crome = 2}", tasks_of(chrome=1, os=1), "no task's domain. Did you mean chrome"),
        ("{os = 0}", tasks_of(os=2), "leaves no task to train on"),
        ("{os = 2}", [Task("one")], "no task has a domain"),
        ("{os = 2}", [Task("a"), Task("b", domain="os", unsupported="no VM")], "cannot run"),
    ],
)
def test_weights_that_cannot_apply_are_refused(tmp_path, weights, tasks, words):
    with pytest.raises(dart.ConfigError, match=rf"data\.weights .*{words}"):
        split_tasks(game_config(tmp_path, None, f"data.weights={weights}"), tasks)


@pytest.mark.slow
async def test_a_resumed_run_knows_the_group_of_each_result(tmp_path, vllm, own_samplers):
    settings = ["data.sampler=own:first", "env.max_concurrent=1"]
    for passes in (1, 2):
        config = game_config(tmp_path, vllm, *settings, f"rollout.passes={passes}")
        await dart.arun(config)
    results = sys.modules["own"].seen[-1].results["one"]
    stored = [episode.group_id for episode in await stored_episodes(config)]
    assert [result.group_id for result in reversed(results)] == stored


@pytest.mark.slow
async def test_a_run_follows_the_weights(tmp_path, vllm):
    names = 'tasks.names=["a/one", "b/one", "b/two", "c/one"]'
    settings = [names, FRONTIER, "data.weights={a = 3, c = 0}", "rollout.passes=4"]
    await dart.arun(config := game_config(tmp_path, vllm, *settings))
    groups = {episode.group_id: episode for episode in await stored_episodes(config)}
    assert Counter(map(domain_of, groups.values())) == pytest.approx({"a": 9, "b": 3}, abs=1)


@pytest.mark.parametrize(("reward", "size", "max_steps"), [(12, 2, 5), (9, 8, None)])
async def test_groups_adapt_to_success_at(tmp_path, reward, size, max_steps):
    class History:
        async def recent(self, count, task_id):
            return list(itertools.repeat(EpisodeResult(reward, 4), count))

    class Store:
        history = History()

    settings = ["data.dynamic_rollouts=true", "data.dynamic_steps=true", "rollout.success_at=10"]
    config = game_config(tmp_path, None, "rollout.group_size=8", *settings)
    group = Group(id="g", split="train", task_id="one", seed=0, size=8)
    adapted = await adapt_group(group, config, Store())
    assert (adapted.size, adapted.max_steps) == (size, max_steps)
