"""`reward.episode`, which turns the player's score into the reward."""

import sys
import threading
import time

import anyio
import pytest
from support import own
from support.fake_env import Hooks
from support.runs import game_config, run_dart, stored_episodes, write_config
from support.waiting import until

import dart
from dart import app
from dart.actors import RemoteError
from dart.config import ConfigError
from dart.report import to_scores

pytestmark = pytest.mark.anyio
one_loop = pytest.mark.parametrize("anyio_backend", ["uvloop"], indirect=True)
body = None
OWN = f"reward.episode={__name__}:reward"
SHAPING = """\
def shorter(episode, task, options):
    cost = options["cost"] * len(episode.steps)
    return {"reward": episode.reward - cost, "one": task.id == "one"}

def verls(data_source, solution_str):
    return 1

def plain(episode):
    return 1
"""


def reward(episode):
    return body(episode)


@pytest.fixture
def use(monkeypatch):
    return lambda function: monkeypatch.setitem(globals(), "body", function)


@pytest.fixture(autouse=True)
def shaping(tmp_path, monkeypatch):
    (tmp_path / "shaping.py").write_text(SHAPING)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield ["reward.episode=shaping:shorter", "reward.options.cost=0.25"]
    sys.modules.pop("shaping", None)


@one_loop
async def test_it_shapes_training_and_evaluations(tmp_path, vllm, learner, shaping):
    config = game_config(tmp_path, vllm, *shaping, "train.max_updates=1", "eval.episodes=2")
    await dart.arun(config)
    episodes = await stored_episodes(config)
    assert {one.split for one in episodes} == {"train", "eval"}
    for episode in episodes:
        won = float(episode.steps[0].reply == "type a")
        assert episode.reward == won - 0.25
        assert episode.scores == {"env": won, "one": episode.task_id == "one"}
    assert {one.reward for group in learner.groups for one in group} == {0.75, -0.25}


@one_loop
async def test_it_shapes_an_own_agent_and_dart_eval(tmp_path, vllm, shaping, monkeypatch):
    async def play(client, task):
        await own.ask(client)
        await own.ask(client)
        return {"reward": 1.25, "polite": True}

    monkeypatch.setattr(own, "body", play)
    config = own.own_config(tmp_path, vllm, *shaping, "eval.episodes=1")
    await dart.arun(config)
    found = [(one.reward, one.scores) for one in await stored_episodes(config)]
    assert found == [(0.75, {"polite": 1, "env": 1.25, "one": 1})] * 2
    evaluated = to_scores(await app.evaluate(config, [None], app.Observer())).results[0].scored
    assert (evaluated.n, evaluated.success_rate) == (1, 0)


def raises(episode):
    return episode.steps[99]


async def raises_later(episode):
    raise SystemExit(3)


def spins(episode):
    while True:
        time.sleep(0.01)


async def swallows_its_deadline(episode):
    try:
        await anyio.sleep_forever()
    except BaseException:  # noqa: BLE001
        return 1


@one_loop
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (raises, "reward.episode raised IndexError"),
        (raises_later, "reward.episode raised SystemExit"),
        (spins, "took more than 0.2 s. If it needs longer, raise reward.timeout."),
        (swallows_its_deadline, "took more than 0.2 s"),
        (lambda _: float("nan"), "the reward is nan"),
        (lambda _: None, "the reward is None"),
        (lambda _: {"step_rewards": [1, 2]}, "one for each of the episode's 1 steps"),
    ],
)
async def test_its_failure_is_a_fault(tmp_path, vllm, use, function, message):
    use(function)
    short = ["tasks.names=one", "rollout.group_size=1", "rollout.max_attempts=1"]
    timeout = 0.2 if "took more" in message else 60
    config = game_config(tmp_path, vllm, OWN, f"reward.timeout={timeout}", *short)
    with pytest.raises(RemoteError, match="no episode could be scored"):
        await dart.arun(config)
    [episode] = await stored_episodes(config)
    assert (episode.outcome, episode.reward, episode.scores) == ("fault", None, {})
    assert episode.fault["message"].startswith(__file__)
    assert message in episode.fault["message"]


@one_loop
async def test_it_cannot_change_what_is_stored(tmp_path, vllm, use):
    def vandal(episode):
        episode.steps[0].token_ids.clear()
        episode.steps.clear()
        episode.scores["env"] = 9
        episode.task_id = "other"
        return {"reward": 2, "env": 9}

    use(vandal)
    config = game_config(tmp_path, vllm, OWN, "tasks.names=one")
    await dart.arun(config)
    for episode in await stored_episodes(config):
        assert (episode.task_id, episode.reward, episode.steps[0].token_ids) == ("one", 2, [7, 8])
        assert episode.scores == {"env": episode.steps[0].reply == "type a"}


async def test_it_holds_no_environment_and_a_stop_stores_no_unshaped_score(tmp_path, vllm, use):
    released = threading.Event()
    use(lambda _: released.wait() and 5)
    hooks = Hooks()
    config = game_config(tmp_path, vllm, OWN, "env.max_concurrent=2", hooks=hooks)
    async with anyio.create_task_group() as running:
        running.start_soon(dart.arun, config)
        await until(lambda: len(vllm.requests) >= 4 and not hooks.open_now)
        await anyio.sleep(0.1)
        running.cancel_scope.cancel()
    released.set()
    # Two were being scored, and two more waited for that in their slots.
    stopped = [(one.outcome, one.reward) for one in await stored_episodes(config)]
    assert stopped == [("cancelled", None)] * 4
    await dart.arun(config)
    assert [one.reward for one in await stored_episodes(config)].count(5) == 8


@one_loop
async def test_a_stop_while_the_environment_closes_stores_no_unshaped_score(tmp_path, vllm, use):
    hooks = Hooks()

    async def stop():
        scope.cancel()
        await anyio.sleep_forever()

    hooks.on_close = stop
    config = game_config(tmp_path, vllm, OWN, "env.max_concurrent=1", hooks=hooks)
    with anyio.CancelScope() as scope:
        await dart.arun(config)
    [episode] = await stored_episodes(config)
    assert (episode.outcome, episode.reward, len(episode.steps)) == ("cancelled", None, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["reward.episode=shaping:verls"], r"shaping.py:5: .* takes \(data_source, solution_str\)"),
        (["reward.episode=shaping:plain", "reward.options.a=1"], "reward.options is set, and no"),
        (["reward.episode=shaping:absent"], "reward.episode names absent"),
        (["agent.reward=shaping:plain"], "name a function of the episode in reward.episode"),
    ],
)
def test_a_function_that_cannot_work_is_refused_at_the_start(tmp_path, vllm, settings, message):
    with pytest.raises(ConfigError, match=message):
        dart.run(game_config(tmp_path, vllm, *settings))
    assert vllm.requests == []


@one_loop
@pytest.mark.slow
async def test_a_change_of_it_begins_a_period(tmp_path, vllm, shaping):
    async def changes(passes, *settings):
        config = game_config(tmp_path, vllm, f"rollout.passes={passes}", *settings)
        return [sorted(period.changed) for period in (await dart.arun(config)).periods[1:]]

    assert await changes(1) == []
    added = ["code", "reward.episode", "reward.options"]
    assert await changes(2, *shaping) == [added]
    assert await changes(3, *shaping, "reward.timeout=9") == [added]
    (tmp_path / "shaping.py").write_text(SHAPING + "# edited\n")
    assert await changes(4, *shaping) == [added, ["code"]]
    assert await changes(5) == [added, ["code"], added]


@pytest.mark.slow
def test_dart_try_shows_the_shaped_reward(tmp_path, vllm, shaping):
    vllm.reply = lambda _: dart.testing.completion("type a")
    settings = [f"--set={one}" for one in shaping]
    tried = run_dart("try", write_config(tmp_path, vllm), *settings, cwd=tmp_path)
    assert "Reward 0.75" in tried.stdout


def hundredfold(episode):
    return 100 * episode.reward


async def test_the_pool_warns_of_rewards_that_another_function_made(tmp_path, vllm, learner):
    shaped = f"reward.episode={__name__}:hundredfold"
    await dart.arun(game_config(tmp_path, vllm, shaped, "run.dir=earlier"))
    pooled = ["train.kl=0", "data.pool=true", "data.pool_from=earlier", "eval.episodes=0"]
    for name, scoring, warns in (("plain", [], True), ("alike", [shaped], False)):
        await dart.arun(game_config(tmp_path, vllm, *pooled, *scoring, f"run.dir={name}"))
        log = (tmp_path / name / "logs" / "dart.jsonl").read_text()
        assert ("under another reward.episode" in log) == warns
