"""Group sizes, step limits, the experience pool, and where every episode goes."""

import json
import shutil

import pytest
from support.fake_env import Hooks
from support.osworld import DATA, needs_data
from support.runs import game_config, png, stored_episodes

import dart
from dart.report import export_dart_gui, format_summary
from dart.store import open_for_reading
from dart.testing import completion

pytestmark = pytest.mark.anyio
RECORDED = DATA / "trajectories"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, vllm, learner):
    defaults = ["train.groups_per_update=2", "rollout.passes=3", "eval.episodes=0"]
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *defaults, *more, hooks=hooks)


def fates(summary):
    assert sum(one.n for one in summary.fates) == summary.episodes.scored
    return {one.reason or one.fate: one.n for one in summary.fates}


def pooled(learner):
    return [one for group in learner.groups for one in group if not one.samples[0].logprobs]


def pool_messages(config):
    events = map(json.loads, (config.run.dir / "logs" / "dart.jsonl").read_text().splitlines())
    return [event["message"] for event in events if event["event"] == "pool"]


async def test_what_a_task_taught_outlasts_a_resume(configure, vllm, store_setting):
    settings = [
        *store_setting,
        "data.dynamic_rollouts=true",
        "data.dynamic_steps=true",
        "tasks.names=one",
    ]
    settings += ["rollout.max_steps=9"]
    vllm.reply = lambda _: completion("type a")
    await dart.arun(configure(*settings, "rollout.passes=1"))
    vllm.reply = lambda _: completion("babble")
    await dart.arun(config := configure(*settings, "rollout.passes=2", "eval.episodes=1"))
    later = (await stored_episodes(config))[4:]
    assert [(e.split, len(e.steps)) for e in later] == [("eval", 9), ("train", 2), ("train", 2)]


async def test_groups_without_signal_can_be_kept(configure, vllm):
    vllm.reply = lambda _: completion("type b")
    assert fates(await dart.arun(configure("data.drop_no_signal=false"))) == {"trained": 24}


@pytest.mark.slow
async def test_every_scored_episode_has_one_fate(configure, learner, store_setting):
    learner.unused = lambda request: {request.groups[0][0].id: "too_long"}
    summary = await dart.arun(configure(*store_setting, "eval.episodes=3", "rollout.passes=6"))
    found = fates(summary)
    assert (found["too_long"], found["evaluation"]) == (summary.policy_version, 6)
    assert found["trained"] == summary.groups["trained"] * 4 - summary.policy_version


@pytest.mark.slow
async def test_status_tells_when_dropped_episodes_are_unlike_the_rest(configure, vllm):
    await dart.arun(configure("rollout.passes=6"))
    vllm.reply = lambda _: completion("babble")
    summary = await dart.arun(configure("rollout.passes=20"))
    for how in ("longer", "worse"):
        assert f"Skew: no signal episodes are {how} than trained ones." in format_summary(summary)


@pytest.mark.slow
async def test_the_pool_adds_the_runs_own_success_up_to_its_cap(
    configure, vllm, learner, store_setting
):
    settings = [*store_setting, "data.pool=true", "data.pool_per_update=1"]
    vllm.reply = lambda _: completion("type a")
    await dart.arun(configure(*settings, "rollout.passes=1"))
    vllm.reply = lambda _: completion("type b")
    summary = await dart.arun(configure(*settings))
    assert [[one.reward for one in group] for group in learner.groups] == [[0, 0, 0, 0, 1]] * 2
    assert summary.pool_episodes == len(pooled(learner)) == 2
    assert fates(summary) == {"no_signal": 8, "pool_full": 8, "trained": 8}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["earlier", "folders"])
async def test_the_pool_is_filled_from_outside_once(
    configure, vllm, learner, tmp_path, source, store_setting
):
    (hooks := Hooks()).screenshot = png()
    earlier = configure(
        "run.dir=earlier", "env.observe=screenshot", "tasks.names=one,x", hooks=hooks
    )
    await dart.arun(earlier)
    async with open_for_reading(earlier.run.dir) as reader:
        await export_dart_gui(reader, tmp_path / "folders")
    wins = sum(e.reward == 1 and e.task_id == "one" for e in await stored_episodes(earlier))
    learner.groups.clear()
    vllm.reply, hooks.screenshot = lambda _: completion("type b"), png("blue")
    settings = [
        *store_setting,
        "env.observe=screenshot",
        "data.pool=true",
        f"data.pool_from={source}",
    ]
    for passes in (1, 2):
        config = configure(*settings, f"rollout.passes={passes}", hooks=hooks)
        summary = await dart.arun(config)
    assert [reply for [(_, reply)] in learner.tokenized] == ["type a"] * wins
    assert [one.samples[0].reply for one in pooled(learner)] == [[99]] * 2
    assert summary.groups == {"trained": 2, "no_signal": 2}
    assert len(list(config.run.dir.glob("blobs/*/*.png"))) == 2
    assert pool_messages(config)[1].startswith(f"The pool has {wins} successes")
    summary = await dart.arun(configure(*settings[:-1], hooks=hooks))
    assert summary.groups == {"trained": 2, "no_signal": 4}


@pytest.mark.slow
async def test_held_out_successes_never_enter_the_pool(configure, vllm, tmp_path):
    (hooks := Hooks()).screenshot = png()
    vllm.reply = lambda request: completion("type b" if request["temperature"] else "type a")
    settings = ["data.pool=true", "eval.episodes=4", "eval.temperature=0"]
    for more in (["run.dir=earlier"], ["data.pool_from=earlier,folders"]):
        config = configure(*settings, *more, "env.observe=screenshot", hooks=hooks)
        assert (await dart.arun(config)).groups == {"no_signal": 6}
        async with open_for_reading(config.run.dir) as reader:
            await export_dart_gui(reader, tmp_path / "folders")
    assert "4 are from evaluations" in pool_messages(config)[1]
    with pytest.raises(dart.ConfigError, match=r"replies are for policy\.max_pixels = 12845056"):
        await dart.arun(configure(*settings, *more, "policy.max_pixels=100000", "run.dir=third"))


@needs_data
async def test_upstreams_real_trajectories(configure, learner, tmp_path):
    shutil.copytree(RECORDED / "upstream-layout", source := tmp_path / "folders")
    [without_images] = source.iterdir()
    messages = next((RECORDED / "site-layout").glob("*trace*.json"))
    for name in ("whole", "escapes", "cut"):
        folder = shutil.copytree(messages.with_suffix(""), source / name)
        folder.chmod(0o755)
        text = messages.read_text()
        text = {"escapes": text.replace("image_0001", "../whole/image_0001"), "cut": text[:99]}.get(
            name, text
        )
        (folder / "final_messages.json").write_text(text, "utf-8-sig")
        (folder / "task_config.json").write_text('{"id": "one", "instruction": "Capitalise."}')
        (folder / "reward.txt").write_text("1.0\r\n")
    (hooks := Hooks()).screenshot = png()
    settings = ["agent.kind=uitars", "data.pool=true", "data.pool_from=folders", "rollout.passes=1"]
    tasks = f"tasks.names=one,{without_images.name.partition('_')[0]}"
    await dart.arun(config := configure(*settings, tasks, hooks=hooks))
    [steps] = learner.tokenized
    shown = [sum(not isinstance(p, str) for m in prompt for p in m.parts) for prompt, _ in steps]
    assert shown == [1, 2, 3, 4, 5, 5]
    assert "finished(" in steps[-1][1]
    assert any("'<|box_start|>(" in reply for _, reply in steps)
    [message] = pool_messages(config)
    assert "has 1 successes" in message
    assert f"3 cannot be read, such as {without_images}/image_" in message
