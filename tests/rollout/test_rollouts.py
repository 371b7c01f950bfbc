"""The real tree, collecting from a loopback model server in a scripted environment."""

import asyncio
import math
import threading
import time
from collections import Counter

import anyio
import pytest
from support.fake_env import Hooks
from support.runs import game_config, png, stored_episodes, stored_summary
from support.waiting import until

import dart
from dart.policy import _session
from dart.records import Counts
from dart.testing import by_seed, completion, error

pytestmark = pytest.mark.anyio


@pytest.fixture
def hooks():
    return Hooks()


@pytest.fixture
def configure(tmp_path, vllm, hooks, monkeypatch):
    monkeypatch.setattr(_session, "_RETRY_DELAYS", (0,))
    return lambda *overrides: game_config(tmp_path, vllm, *overrides, hooks=hooks)


async def test_a_group_shares_its_instance_but_not_its_sampling_seed(configure, vllm, hooks):
    summary = await dart.arun(configure("rollout.passes=2"))
    assert (summary.state, summary.episodes) == ("finished", Counts(scored=16))
    assert list(Counter(hooks.opened).values()) == [4] * 4
    seeds = {request["seed"] for request in vllm.requests}
    assert len(seeds) == 16
    assert summary.success_rate == sum(seed % 2 for seed in seeds) / 16


async def test_environments_and_model_calls_have_separate_bounds(configure, vllm, hooks):
    calls, most = set(), [0]

    def slowly(request):
        calls.add(threading.get_ident())
        most.append(len(calls))
        time.sleep(0.03)
        calls.remove(threading.get_ident())
        return by_seed(request)

    async def until_all_are_open(task, seed):
        await until(lambda: hooks.most_open >= 5)

    vllm.reply, hooks.on_open = slowly, until_all_are_open
    await dart.arun(configure("env.max_concurrent=5", "policy.max_concurrent=2"))
    assert (hooks.most_open, max(most)) == (5, 2)


async def test_a_freed_slot_is_refilled_while_its_group_goes_on(configure, hooks):
    async def first_waits_for_the_rest(task, seed):
        if hooks.on_open is first_waits_for_the_rest:
            del hooks.on_open
            await until(lambda: len(hooks.opened) == 8)

    hooks.on_open = first_waits_for_the_rest
    assert (await dart.arun(configure("env.max_concurrent=2"))).episodes == Counts(scored=8)


async def test_babble_spends_steps_and_is_scored(configure, vllm):
    vllm.reply = lambda _: completion("hmm")
    await dart.arun(config := configure())
    episodes = await stored_episodes(config)
    assert {(e.reward, e.ending, len(e.steps)) for e in episodes} == {(0, "max_steps", 2)}


async def test_outgrowing_the_context_is_scored(configure, vllm):
    full = error(400, "maximum context length")
    vllm.reply = lambda request: full if len(request["messages"]) > 6 else completion("scroll up")
    await dart.arun(config := configure())
    assert {(e.outcome, e.ending) for e in await stored_episodes(config)} == {
        ("scored", "context_full")
    }


async def test_a_fault_is_retried_and_never_a_reward(configure, vllm):
    failures = [error(503, "busy")] * 4
    vllm.reply = lambda _: failures.pop() if failures else completion("type a")
    summary = await dart.arun(config := configure("env.max_concurrent=1"))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=8, fault=2), 1)
    faults = [e for e in await stored_episodes(config) if e.outcome == "fault"]
    assert {(e.reward, e.fault["boundary"]) for e in faults} == {(None, "policy")}


@pytest.mark.slow
@pytest.mark.parametrize("reward", [None, math.nan, "1"])
async def test_nothing_but_faults_is_a_failure_with_no_success_rate(configure, hooks, reward):
    hooks.reward = lambda _: reward
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(config := configure())
    assert "not a finite number" in caught.value.error["cause"]["message"]
    summary = await stored_summary(config)
    assert (summary.state, summary.success_rate) == ("failed", None)


async def test_a_hung_environment_is_a_fault(configure, hooks):
    async def hang_once(task, seed):
        del hooks.on_open
        await anyio.sleep_forever()

    hooks.on_open = hang_once
    summary = await dart.arun(configure("env.timeout=0.5", "env.max_concurrent=1"))
    assert summary.episodes == Counts(scored=8, fault=1)
    assert "starting took more than" in summary.last_fault["message"]


async def test_failing_to_close_does_not_undo_a_score(configure, hooks):
    async def fail():
        raise OSError("cannot release")

    hooks.on_close = fail
    assert (await dart.arun(configure())).episodes == Counts(scored=8)


@pytest.mark.slow
async def test_a_broken_task_is_set_aside_and_tried_again_on_resume(configure, hooks):
    async def break_one(task, seed):
        if task.id == "one":
            raise KeyError("broken")

    hooks.on_open = break_one
    summary = await dart.arun(config := configure("rollout.passes=5", "env.max_concurrent=1"))
    assert (summary.state, summary.set_aside) == ("finished", {"one": "KeyError: 'broken'"})
    assert summary.episodes == Counts(scored=20, fault=12)
    del hooks.on_open
    summary = await dart.arun(config)
    assert (summary.set_aside, summary.episodes.scored) == ({}, 40)


@pytest.mark.slow
async def test_faults_on_task_after_task_do_not_burn_the_list(configure, hooks):
    hooks.reward = lambda _: None
    names = ",".join(f"t{n}" for n in range(50))
    with pytest.raises(dart.RemoteError, match="5 tasks in a row"):
        await dart.arun(configure(f"tasks.names={names}", "env.max_concurrent=1"))
    assert len({task for task, _ in hooks.opened}) <= 6


async def test_an_outage_pauses_admission_and_costs_no_attempts(configure, hooks):
    checks = []

    async def down(*_):
        if len(checks) < 3:
            raise ConnectionError("down")

    async def check():
        checks.append(len(hooks.opened))
        await down()

    hooks.on_open, hooks.check = down, check
    summary = await dart.arun(configure("env.max_concurrent=2", "rollout.max_attempts=1"))
    assert summary.episodes.scored == 8
    assert checks[1] == checks[2] <= 3


async def test_a_lasting_outage_stops_the_run_with_its_cause(configure, vllm):
    def die(_):
        vllm.outage = error(503, "engine is dead")
        return vllm.outage

    vllm.reply = die
    with pytest.raises(dart.RemoteError, match="policy stayed down") as caught:
        await dart.arun(config := configure("run.outage_timeout=0.5", "env.max_concurrent=2"))
    assert "engine is dead" in caught.value.error["cause"]["message"]
    counts = (await stored_summary(config)).episodes
    assert (counts.scored, counts.running) == (0, 0)
    assert 1 <= counts.fault <= 3


async def test_a_cancelled_run_resumes_without_repeating_an_episode(configure, hooks):
    async def stall_from_the_fourth(task, seed):
        if len(hooks.opened) > 3:
            await anyio.sleep_forever()

    hooks.on_open, config = stall_from_the_fourth, configure("env.max_concurrent=1")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(dart.arun, config)
        await until(lambda: len(hooks.opened) == 4)
        tasks.cancel_scope.cancel()
    summary = await stored_summary(config)
    assert (summary.state, summary.episodes) == ("interrupted", Counts(scored=3, cancelled=1))
    assert hooks.open_now == 0
    del hooks.on_open
    for _ in range(2):
        assert (await dart.arun(config)).episodes == Counts(scored=8, cancelled=1)


async def test_screenshots_are_sent_in_a_window_and_stored_once(configure, vllm, hooks):
    hooks.screenshot, vllm.reply = png(), lambda _: completion("scroll up")
    await dart.arun(config := configure("agent.max_images=2", "rollout.max_steps=3"))
    assert Counter(str(request).count("base64") for request in vllm.requests) == {1: 8, 2: 16}
    [stored] = config.run.dir.glob("blobs/*/*")
    assert stored.stem == (await stored_episodes(config))[0].steps[0].screenshot.sha256


@pytest.mark.parametrize("stray", [asyncio.CancelledError, SystemExit])
async def test_an_environment_cannot_end_the_run_by_what_it_raises(
    configure, hooks, stray, anyio_backend_name
):
    if stray is asyncio.CancelledError and anyio_backend_name == "trio":
        pytest.skip("asyncio code does not run on trio")

    async def raise_once(task, seed):
        del hooks.on_open
        raise stray

    hooks.on_open = raise_once
    assert (await dart.arun(configure())).episodes == Counts(scored=8, fault=1)


async def test_quick_faults_do_not_outvote_a_slow_healthy_episode(configure, hooks):
    async def only_one_works(task, seed):
        if task.id != "good":
            raise KeyError("broken")
        await until(lambda: len(hooks.opened) == 1 + 5 * 4)
        await anyio.sleep(0.3)

    hooks.on_open = only_one_works
    summary = await dart.arun(configure("tasks.names=good,a,b,c,d,e", "rollout.group_size=1"))
    assert (summary.state, sorted(summary.set_aside)) == ("finished", list("abcde"))


@pytest.mark.slow
async def test_retries_back_off_and_outlast_a_blip(configure, hooks, monkeypatch):
    monkeypatch.setattr("dart.rollout._scheduler._FIRST_RETRY_DELAY", 0.2)
    first = []

    async def blip(task, seed):
        first.append(anyio.current_time())
        if anyio.current_time() < first[0] + 1:
            raise ConnectionError

    hooks.on_open = blip
    assert (await dart.arun(configure())).episodes.scored == 8


async def test_a_task_that_breaks_later_is_reported(configure, hooks):
    seen = Counter()

    async def count(task, seed):
        seen[task.id] += 1
        hooks.reward = lambda _: None if task.id == "two" and seen["two"] > 1 else 1

    hooks.on_open = count
    summary = await dart.arun(configure("rollout.passes=3", "env.max_concurrent=1"))
    assert list(summary.set_aside) == ["two"]


async def test_a_token_quoted_by_an_error_is_not_stored(configure, hooks):
    async def leak(task, seed):
        raise OSError("GET /start?token=top%2Fsecret top/secret")

    hooks.on_open = leak
    with pytest.raises(dart.RemoteError):
        await dart.arun(config := configure("env.token=top/secret"))
    files = b"".join(path.read_bytes() for path in config.run.dir.rglob("*") if path.is_file())
    assert b"token=*** ***" in files
    assert b"top/secret" not in files
