"""`data.filter`, and the shortcuts that hold only for dart's own method."""

import sys

import pytest
from msgspec.structs import replace
from support.runs import game_config, run_dart, write_config

import dart
from dart._support.blame import PluginError
from dart.actors import describe
from dart.learn._collapse import CollapseWatch
from dart.store import _rows, open_for_reading
from dart.testing import completion

pytestmark = pytest.mark.anyio
FILTERS = """\
from dart.algorithm import report_metric

def raises(group):
    return group[0].steps[99]

def gives_a_number(group):
    return float("nan")

def gives_nothing(group):
    pass

def no_b(group):
    return all(step.reply != "type b" for episode in group for step in episode.steps)

def only_task(group, options):
    report_metric("size", len(group))
    return group[0].task_id == options["task"]

def has_a_success(group):
    import numpy
    return numpy.max([episode.reward for episode in group]) == 1

def nothing(group):
    return False

def reward_as_advantage(group):
    return [episode.reward for episode in group]

def infinite_advantage(group):
    return [float("inf") for episode in group]

def has_an_imported_success(group):
    last = group[-1]
    return (last.reward, last.instruction, last.steps[0].token_ids) == (1, "Type a.", [99])

def nothing_from_the_pool(group):
    return not any(episode.id.startswith("pool-") for episode in group)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def filters(tmp_path, monkeypatch):
    (tmp_path / "filters.py").write_text(FILTERS)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("filters", None)


@pytest.fixture
def configure(tmp_path, vllm, learner):
    defaults = ["train.groups_per_update=2", "rollout.passes=2", "eval.episodes=0"]
    return lambda *more: game_config(tmp_path, vllm, *defaults, *more)


def always(text):
    return lambda request: completion(text)


def fates(summary):
    return {one.reason or one.fate: one.n for one in summary.fates}


async def test_a_filter_reads_steps_and_its_drops_have_their_own_fate(configure, vllm):
    vllm.reply = always("type b")
    summary = await dart.arun(configure("data.filter=filters:no_b"))
    assert summary.groups == {"rejected": 4}
    assert [(one.fate, one.reason, one.n) for one in summary.fates] == [
        ("filtered", "rejected", 16)
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("more", "expected"),
    [([], {"trained": 8, "rejected": 8}), (["data.drop_no_signal=true"], {"no_signal": 16})],
)
async def test_a_filter_replaces_darts_unless_that_is_asked_for(configure, vllm, more, expected):
    vllm.reply = always("type a")
    config = configure("data.filter=filters:only_task", "train.options.task=one", *more)
    summary = await dart.arun(config)
    assert fates(summary) == expected
    assert summary.metrics.get("filter/size") == (None if more else 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("has_a_success", {"trained": 4, "pool_full": 4}),
        ("nothing", {"rejected": 8}),
    ],
)
async def test_a_filter_judges_a_group_with_the_pools_success(configure, vllm, name, expected):
    settings = ["data.pool=true", "data.pool_per_update=1"]
    vllm.reply = always("type a")
    await dart.arun(configure(*settings, "rollout.passes=1"))
    vllm.reply = always("type b")
    summary = await dart.arun(configure(*settings, f"data.filter=filters:{name}"))
    assert fates(summary) == {"no_signal": 8, **expected}


async def test_a_filter_sees_an_imported_success_as_an_episode(configure, vllm):
    vllm.reply = always("type a")
    await dart.arun(configure("run.dir=earlier", "rollout.passes=1"))
    vllm.reply = always("type b")
    settings = ["data.pool=true", "data.pool_from=earlier", "rollout.passes=1"]
    summary = await dart.arun(configure(*settings, "data.filter=filters:has_an_imported_success"))
    assert summary.groups == {"trained": 2}
    assert summary.pool_episodes == 2


def test_a_sign_of_collapse_points_at_a_users_loss():
    watch = CollapseWatch(own_loss=True)
    signs = {}
    for entropy in [1] * 5 + [4] * 3:
        signs |= watch.new_signs({"entropy": entropy, "reward": 0.5})
    assert signs["babble"].startswith("Entropy rose from 1.00 to 4.00. Unless your train.loss")


async def test_darts_own_filter_reads_no_step(configure, monkeypatch):
    bodies = []
    to_msgpack = _rows.to_msgpack
    monkeypatch.setattr(_rows, "to_msgpack", lambda body: bodies.append(body) or to_msgpack(body))
    summary = await dart.arun(configure("train.max_staleness=9"))
    assert len(bodies) == fates(summary)["trained"]  # each episode has one step


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "state"),
    [
        ([], "no_signal"),
        (["train.advantage=mine:f"], "trained"),
        (["train.loss=mine:f"], "trained"),
        (["train.loss=mine:f", "data.drop_no_signal=true"], "no_signal"),
        (["train.advantage=mine:f", "rollout.group_size=1"], "trained"),
    ],
)
async def test_equal_rewards_reach_a_users_method(configure, vllm, settings, state):
    vllm.reply = always("type b")
    assert (await dart.arun(configure(*settings))).groups == {state: 4}


@pytest.mark.slow
async def test_a_users_advantage_gets_the_pools_episode(configure, vllm, learner):
    settings = ["data.pool=true", "train.advantage=mine:f"]
    vllm.reply = always("type a")
    await dart.arun(configure(*settings, "rollout.passes=1"))
    vllm.reply = always("type b")
    await dart.arun(configure(*settings))
    replies = [member.episode.steps[0].reply for member in learner.groups[-1]]
    assert replies == ["type b"] * 4 + ["type a"]
    *played, added = [member.episode for member in learner.groups[-1]]
    assert (added.id, added.member) == (f"pool-{played[0].group_id}", 4)


async def test_the_pool_adds_nothing_that_the_filter_rejects(configure, vllm):
    vllm.reply = always("type a")
    await dart.arun(configure("data.pool=true", "rollout.passes=1"))
    vllm.reply = always("type b")
    summary = await dart.arun(
        configure("data.pool=true", "data.filter=filters:nothing_from_the_pool")
    )
    assert (summary.groups["trained"], summary.pool_episodes) == (2, 0)


@pytest.mark.parametrize(
    ("section", "setting"),
    [("data", {"filter": "filters:nothing_from_the_pool"}), ("train", {"advantage": "mine:f"})],
)
async def test_equal_rewards_reach_a_method_that_a_program_sets(configure, vllm, section, setting):
    vllm.reply = always("type b")
    config = configure()
    config = replace(config, **{section: replace(getattr(config, section), **setting)})
    assert (await dart.arun(config)).groups == {"trained": 4}


async def stops_at_once(config):
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config)
    async with open_for_reading(config.run.dir) as reader:
        summary = await reader.summary()
    assert (summary.state, summary.incidents) == ("failed", [])
    return caught.value.error["message"]


MISTAKES = {
    "raises": "filters.py:4: data.filter raised IndexError",
    "gives_a_number": "filters.py:6: data.filter gave nan. It must give True to train on the group",
    "gives_nothing": "filters.py:9: data.filter gave None.",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MISTAKES)
async def test_a_mistake_stops_the_run_and_costs_no_group(configure, name):
    assert MISTAKES[name] in await stops_at_once(configure(f"data.filter=filters:{name}"))
    summary = await dart.arun(configure("data.drop_no_signal=false"))
    assert summary.groups == {"trained": 4}


async def test_a_plugins_error_in_the_learner_is_not_restarted(configure, learner):
    learner.script = [dart.RemoteError(describe(PluginError("mine.py:3: train.loss raised")))]
    assert await stops_at_once(configure()) == "mine.py:3: train.loss raised"
    assert len(learner.loaded) == 1


@pytest.mark.parametrize(
    ("name", "exit_code", "words"),
    [("has_a_success", 0, "kept 3 of 4 made-up groups"), ("raises", 1, MISTAKES["raises"])],
)
@pytest.mark.slow
def test_doctor_tries_the_filter(tmp_path, vllm, name, exit_code, words):
    text = f'data.filter = "filters:{name}"\ntrain.max_updates = 1\n'
    result = run_dart("doctor", write_config(tmp_path, vllm, text), cwd=tmp_path)
    assert words in result.stdout
    assert result.returncode == exit_code


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["data.filter=filters:no_b"], "data.filter is set, and without .train. no group"),
        (["data.filter=no_b", "train.kl=0"], "data.filter must look like"),
        (["data.sampler=shufle"], "data.sampler cannot be 'shufle'"),
        (["train.options.bonus=1"], "train.options is set, and no function of yours"),
        (["rollout.group_size=1", "train.kl=0"], "must be at least 2"),
        (["rollout.group_size=1", "train.loss=mine:f"], "must be at least 2"),
        (
            ["rollout.group_size=1", "train.advantage=mine:f", "data.drop_no_signal=true"],
            "would drop every group",
        ),
    ],
)
def test_settings_that_could_have_no_effect_are_refused(tmp_path, settings, words):
    with pytest.raises(dart.ConfigError, match=words):
        game_config(tmp_path, None, *settings)


async def test_options_that_no_function_takes_are_refused(configure):
    with pytest.raises(dart.ConfigError, match="has a parameter called options"):
        await dart.arun(configure("data.filter=filters:no_b", "train.options.bonus=1"))


@pytest.fixture
def with_real_learner(tmp_path, tiny_model):
    defaults = [f"policy.model={tiny_model}", "policy.max_tokens=4", "eval.episodes=0"]
    return lambda *more: game_config(tmp_path, None, *defaults, *more)


@pytest.mark.slow
async def test_the_learner_refuses_options_that_it_was_left(with_real_learner):
    config = with_real_learner("train.advantage=filters:reward_as_advantage", "train.options.a=1")
    with pytest.raises(dart.ConfigError, match="has a parameter called options"):
        await dart.arun(config)


@pytest.mark.slow
async def test_the_real_learners_plugin_stops_the_run_at_once(with_real_learner):
    message = await stops_at_once(with_real_learner("train.advantage=filters:infinite_advantage"))
    assert "filters.py:29: train.advantage gave inf" in message
