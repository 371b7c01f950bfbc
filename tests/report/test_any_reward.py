"""Rewards that are not 0 or 1, and warm-ups, in everything that reports on a run."""

import json
from itertools import cycle

import msgspec
import pyarrow.parquet
import pytest
from msgspec.structs import replace
from rich.console import Console
from support.fake_env import Hooks
from support.runs import game_config

import dart
from dart import app
from dart._support.rewards import Score
from dart.cli import main
from dart.cli._terminal import View
from dart.metrics import Rollouts
from dart.metrics._points import Unsent
from dart.records import Action, Episode, Group, Step, Task, ToolCall
from dart.report import export_rows, format_scores, format_summary, read_timeline, to_scores
from dart.report._chat import Chats
from dart.report.viewer._episodes import episodes_page
from dart.report.viewer._snapshot import make_snapshot
from dart.report.viewer._stored import StoredRun
from dart.sim._measure import measure
from dart.store import RunFolder, open_for_reading, open_for_run
from dart.testing import completion

pytestmark = pytest.mark.anyio
NAME = "[bold]a/b\n"
WON = {"reward": -1, "correct": True, NAME: 4, "note": "text", "step_rewards": [-0.5]}
LOST = {"reward": -5, "correct": False}
ADVICE = "set rollout.success_at"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, vllm):
    vllm.reply = lambda _: completion("type a")

    def configure(*more, rewards=(WON, LOST, LOST, LOST)):
        hooks = Hooks()
        given = cycle(rewards)
        hooks.reward = lambda _: next(given)
        return game_config(tmp_path, vllm, "env.max_concurrent=1", *more, hooks=hooks)

    return configure


class Watcher(app.Observer):
    def __init__(self):
        self.told = []

    def tell(self, message, *, warning=False):
        self.told.append(message)

    def watch(self, progress):
        self.progress = progress


def played(group, member, reward, **more):
    facts = {"task_id": group.task_id, "split": group.split, "group_id": group.id, "seed": 0}
    outcome = {"outcome": "scored", "reward": reward, "started_at": 100.0 * member}
    return Episode(id=f"{group.id}-{member}", member=member, **facts, **outcome, **more)


async def test_the_terminal_and_status_show_the_mean_reward(configure):
    summary = await app.run_observed(configure(), watcher := Watcher())
    assert (summary.success_rate, summary.mean_reward) == (0, -4)
    assert summary.reward_low < -4 < summary.reward_high
    assert summary.scores == {NAME: 4, "correct": 0.25}
    assert sum(ADVICE in message for message in watcher.told) == 1
    text = format_summary(summary)
    assert ADVICE in text
    with (console := Console(width=200)).capture() as panel:
        console.print(View()._panel(watcher.progress()))
    for shown in (text, panel.get(), View()._line(watcher.progress())):
        assert "-4 (95% interval " in shown
        assert r"'[bold]a/b\n' 4, correct 0.25" in shown


async def test_rewards_of_0_or_1_add_nothing_to_the_text(configure):
    summary = await app.run_observed(configure(rewards=[1, 0]), watcher := Watcher())
    assert (summary.mean_reward, summary.scores) == (0.5, {})
    shown = [format_summary(summary), View()._line(watcher.progress()), *watcher.told]
    assert not any("reward" in text.replace("test_rewards", "") for text in shown)


async def test_a_resume_with_success_at_counts_every_episode_anew(configure, tmp_path):
    await dart.arun(configure())
    config = configure("rollout.success_at=-2", "rollout.passes=2")
    summary = await app.run_observed(config, watcher := Watcher())
    assert (summary.episodes.scored, summary.success_rate, summary.periods) == (16, 0.25, [])
    assert "A success is a reward of at least -2." in format_summary(summary)
    assert ADVICE not in "".join([format_summary(summary), *watcher.told])
    contents = await StoredRun(RunFolder(config.run.dir)).read()
    assert (await episodes_page(contents, None, {"result": "success"}))["total"] == 4
    async with open_for_reading(config.run.dir) as reader:
        assert await export_rows(reader, tmp_path / "chats.jsonl", successes=True) == 4


async def test_setting_success_at_to_its_default_ends_the_advice(configure):
    summary = await app.run_observed(configure("rollout.success_at=1"), watcher := Watcher())
    assert ADVICE not in "".join([format_summary(summary), *watcher.told])


async def test_exports_have_components_whose_names_vary(configure, tmp_path):
    await dart.arun(config := configure())
    async with open_for_reading(config.run.dir) as reader:
        await export_rows(reader, tmp_path / "rows.jsonl")
        await export_rows(reader, tmp_path / "rows.parquet", "parquet")
    lines = [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    table = pyarrow.parquet.read_table(tmp_path / "rows.parquet").to_pylist()
    for rows in (lines, [row | {"scores": json.loads(row["scores"])} for row in table]):
        assert [(row["scores"], row["step_rewards"], row["verdict"]) for row in rows[:2]] == [
            ({"correct": 1, NAME: 4}, [-0.5], ""),
            ({"correct": 0}, [], ""),
        ]


async def test_eval_reports_rewards_by_domain_and_follows_success_at(configure):
    async def evaluate(*more):
        config = configure("eval.episodes=2", "eval.repeats=2", *more)
        return await app.evaluate(config, [None], app.Observer())

    first = await evaluate()
    assert ADVICE in format_scores(to_scores(first))
    second = await evaluate("rollout.success_at=-1")  # which plays nothing again
    tasks = [replace(task, domain=task.id) for task in second.tasks]
    scores = to_scores(app.Examination(second.eval_results, tasks, None, -1, True))
    [result] = scores.results
    assert (result.scored.success_rate, result.mean_reward) == (0.25, -4)
    assert result.scores == {NAME: 4, "correct": 0.25}
    assert sorted(domain.mean_reward for domain in result.domains.values()) == [-5, -3]
    assert "mean reward -5 (all alike)" in format_scores(scores)


async def test_a_runs_interval_knows_repeats_of_a_task(tmp_path, store_setting):
    config = game_config(tmp_path, None, *store_setting)
    summaries = []
    async with open_for_run(config) as (store, reader):
        for number in range(40):
            task = "abcd"[number % 4]
            group = Group(id=f"g{number}", split="train", task_id=task, seed=number, size=1)
            await store.add_groups([group])
            await store.save_episode(played(group, 0, -2.0 * (number % 4), scores={task: number}))
        for varies in (True, False):
            await store.set_tasks([Task(id, tags=(id,), varies=varies) for id in "abcd"])
            summaries.append(await reader.summary())
    varying, fixed = summaries
    assert varying.mean_reward == fixed.mean_reward == -3
    assert fixed.reward_low < -5.5 < -4 < varying.reward_low
    assert fixed.scores == {"a": 18, "b": 19, "c": 20, "d": 21}
    assert "0.0% of 10 on c tasks, mean reward -4" in format_summary(fixed)


async def test_the_viewer_sees_a_group_that_is_rescored_later(tmp_path):
    config = game_config(tmp_path, None, "train.max_updates=1", "reward.group=statistics:mean")
    group = Group(id="g", split="train", task_id="one", seed=0, size=2)
    source = StoredRun(RunFolder(config.run.dir))
    async with open_for_run(config) as (store, _):
        await store.add_groups([group])
        for member in range(2):
            await store.save_episode(played(group, member, 1.0))
        await store.mark_groups(["g"], "complete")
        await source.read()
        await store.rescore_group("g", {"g-0": Score(-7.0)}, "ready")
        assert [one.reward for one in (await source.read()).attempts] == [-7, 1]


@pytest.mark.slow
async def test_reports_set_the_warm_up_apart_from_rl(configure, tmp_path, vllm, learner):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "type a"}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": chat}))
    config = configure(
        *("warmup.data=chats.jsonl", "eval.episodes=4", "rollout.success_at=-2.5"),
        *("train.groups_per_update=1", "train.max_updates=1", "data.drop_no_signal=false"),
    )
    rewards = {"v1": -2, "v2": -3, "ev": -2}  # RL makes it worse; `dart eval` serves "dart-eval"
    vllm.reply = lambda request: completion(f"type {request['model'][5:7]}")
    config.env.options["hooks"].reward = lambda typed: {"reward": rewards.get(typed, -9), "n": 1}
    summary = await app.run_observed(config, watcher := Watcher())

    assert [(one.version, one.mean_reward) for one in summary.evals] == [(0, -9), (1, -2), (2, -3)]
    assert (summary.warmup_version, summary.best_checkpoint[-7:]) == (1, "v000001")
    assert (summary.change.difference, summary.reward_change.difference) == (0, 6)
    assert (summary.rl_change.difference, summary.rl_reward_change.difference) == (-1, -1)
    text = format_summary(summary)
    assert "49%), before the warm-up" in text
    assert "100%), after the warm-up" in text
    assert "RL added    100.0% before, 0.0% after: -100.0 points (4 pairs" in text

    snapshot = await make_snapshot(StoredRun(RunFolder(config.run.dir)))
    assert "The warm-up has taken" in snapshot.overview["time"]["advice"]
    assert len((await measure(config.run.dir, config))["update"].seconds) == 1

    comparison = to_scores(await app.evaluate(config, ["base", "best"], app.Observer()))
    assert "mean reward +7 (4 pairs, 95% interval " in format_scores(comparison)

    async with open_for_run(config, tasks=[Task("one"), Task("two")]) as (store, reader):
        timeline = await read_timeline(reader)
        rollouts = Rollouts(summary.episodes, [], 0, 0, watcher.progress().recent_rewards)
        points = await Unsent(store, reader, tmp_path / "sent.json").take(rollouts, last=True)
    assert len(timeline.lanes["warm-up"]) == len(timeline.lanes["training"]) == 1
    sent = {(name, point.step): value for point in points for name, value in point.values.items()}
    assert [step for name, step in sent if name.startswith("warmup/")] == [1, 1]
    assert {step for name, step in sent if name.startswith("train/")} == {2}
    assert (sent["eval/mean_reward", 1], sent["eval/scores/n", 1]) == (-2, 1)
    assert sent["rollout/mean_reward", summary.episodes.scored] == pytest.approx(
        summary.mean_reward
    )


def step(reply="text", **more):
    sampled = {"token_ids": [], "logprobs": [], "prompt_token_ids": [], "finish_reason": "stop"}
    times = {"policy_version": 0, "started_at": 0, "ended_at": 0}
    return Step(reply=reply, prompt=[], **sampled, **times, **more)


def calling(name, arguments):
    tools = [{"type": "function", "function": {"name": "add"}}]
    return step("", tools=tools, tool_calls=[ToolCall("1", name, arguments)])


@pytest.mark.parametrize(
    ("kind", "steps", "valid"),
    [
        ("plain", [step(), step(actions=[Action("wait")])], [1]),
        ("function", [step(), step(" "), step("<think>\nHm.\n</think>\n")], [0]),
        ("function", [calling("add", "{"), calling("sum", "{}"), calling("add", "{}")], [2]),
    ],
)
def test_invalid_steps_can_be_left_out(tmp_path, kind, steps, valid):
    episode = played(Group(id="g", split="train", task_id="t", seed=0, size=1), 0, 1, steps=steps)
    settings = {
        "agent": {"kind": kind},
        "env": {"kind": "none" if kind == "function" else "miniwob"},
    }
    for valid_only, expected in ((True, valid), (False, [*range(len(steps))])):
        rows = Chats(RunFolder(tmp_path), settings, valid_only=valid_only).rows(episode)
        assert [row["step"] for row in rows] == expected


def test_the_commands_give_the_figures_and_the_valid_steps(configure, vllm, capsys, tmp_path):
    replies = cycle(["babble", "type a"])
    vllm.reply = lambda _: completion(next(replies))
    summary = dart.run(config := configure("rollout.success_at=-1", rewards=[-1, -5, -5, LOST]))
    assert main(["status", str(config.run.dir), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == json.loads(msgspec.json.encode(summary))
    export = ["export", str(config.run.dir), "--out", str(tmp_path / "chats.jsonl")]
    for flags, code, said in (
        (["--successes"], 0, "Wrote 4 steps"),
        (["--successes", "--valid-only"], 0, "Wrote 2 steps"),
        (["--valid-only"], 2, "Add --successes"),
    ):
        assert main([*export, *flags]) == code
        assert said in capsys.readouterr().err
