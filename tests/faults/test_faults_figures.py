"""Rates name what they leave out, and episodes of different tasks or settings stay apart."""

import sqlite3
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from msgspec.structs import replace
from support import own
from support.fake_env import Hooks
from support.osworld import INFEASIBLE, replying, write_osworld
from support.own import ask, own_config
from support.runs import game_config

import dart
from dart import app
from dart.cli._panel import _success
from dart.config import _effects
from dart.config._fields import FIELDS
from dart.metrics import Rollouts
from dart.metrics._points import Unsent
from dart.records import Counts, Rate, Task
from dart.report import export_dart_gui, format_scores, format_summary, to_scores
from dart.report.viewer._snapshot import make_snapshot
from dart.report.viewer._stored import StoredRun
from dart.rollout import eval_fingerprint
from dart.store import RunFolder, open_for_reading, open_for_run
from dart.testing import FakeGuest, completion

pytestmark = pytest.mark.anyio
ONE_AT_A_TIME = "env.max_concurrent=1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def configure(tmp_path, vllm):
    vllm.reply = lambda _: completion("type a")
    return lambda *more, hooks=None: game_config(tmp_path, vllm, *more, hooks=hooks or Hooks())


@pytest.fixture
def table(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        await ask(client)
        return 1

    monkeypatch.setattr(own, "body", body)
    return lambda rows, *more: own_config(tmp_path, vllm, "rollout.group_size=1", *more, rows=rows)


def rows(question, count):
    return [{"id": number, "question": f"{question} {number}"} for number in range(count)]


def failing_every_other_episode():
    hooks = Hooks()

    async def on_open(task, seed):
        if len(hooks.opened) % 2:
            raise KeyError("switched off")

    hooks.on_open = on_open
    return hooks


class SwitchedOffByAClick(FakeGuest):
    is_off = False

    def answer(self, request):
        self.is_off |= b"click" in request.body
        if self.is_off:
            raise ConnectionError
        return super().answer(request)


class Watcher(app.Observer):
    def watch(self, progress):
        self.progress = progress


async def stop_at_the_third_episode(configure, *settings):
    hooks = Hooks()

    async def on_open(task, seed):
        if len(hooks.opened) == 3:
            scope.cancel()
            await anyio.sleep_forever()

    hooks.on_open = on_open
    with anyio.CancelScope() as scope:
        await dart.arun(configure(ONE_AT_A_TIME, *settings, hooks=hooks))


def as_the_release_stored_it(run):
    with closing(sqlite3.connect(run / "dart.db")) as db, db:
        removal = "json_remove(settings, '$.periods', '$.eval_baseline')"
        db.execute(f"UPDATE dart_runs SET settings = {removal}")


async def snapshot_of(config):
    return await make_snapshot(StoredRun(RunFolder(config.run.dir)))


async def test_members_that_switch_their_vm_off_stand_beside_the_rate(tmp_path, emulator, vllm):
    seeds = []

    def reply(request):
        if request["seed"] not in seeds:  # a member keeps it through all its attempts
            seeds.append(request["seed"])
        if seeds.index(request["seed"]) % 2:
            return replying("call_user()")(request)
        return replying("click(start_box='(1,2)')")(request)

    vllm.reply = reply
    emulator.guest = SwitchedOffByAClick
    settings = [ONE_AT_A_TIME, "rollout.group_size=4", "rollout.passes=3", "rollout.max_attempts=1"]
    summary = await dart.arun(dart.load_config(write_osworld(tmp_path, emulator, vllm), settings))
    assert (summary.episodes.scored, summary.success_rate, summary.given_up) == (6, 1, 6)
    assert summary.set_aside == {"one": "gave up on 6 of its episodes"}
    assert summary.by_tag == {"infeasible": Rate(6, 1, given_up=6, mean_reward=1)}
    text = format_summary(summary)
    assert "100.0% of scored episodes; 6 given up; tasks not played in full: 1" in text
    assert "100.0% of 6 on infeasible tasks; 6 given up" in text


async def test_the_panel_and_the_viewer_name_what_was_given_up(configure):
    settings = [ONE_AT_A_TIME, "rollout.max_attempts=1"]
    watcher = Watcher()
    for passes in (1, 2):  # the second start counts on from the first
        config = configure(
            *settings, f"rollout.passes={passes}", hooks=failing_every_other_episode()
        )
        summary = await app.run_observed(config, watcher)
    assert summary.given_up == 8
    assert _success(watcher.progress()) == "100% of the last 4, 8 given up in all"
    snapshot = await snapshot_of(config)
    reasons = [row.set_aside for row in snapshot.tasks.page({})["rows"]]
    assert reasons == ["gave up on 4 of its episodes"] * 2


async def test_what_a_resume_makes_up_for_is_no_longer_given_up(configure, store_setting):
    hooks = Hooks()

    async def on_open(task, seed):
        if task.id == "one":
            raise KeyError("broken")

    hooks.on_open = on_open
    watcher = Watcher()
    await app.run_observed(
        configure("rollout.max_attempts=1", *store_setting, hooks=hooks), watcher
    )
    assert _success(watcher.progress()).endswith("4 given up in all, tasks set aside: 1")
    summary = await app.run_observed(configure(*store_setting), watcher)
    assert (summary.given_up, watcher.progress().given_up, summary.set_aside) == (0, 0, {})


async def test_an_evaluation_names_only_what_it_gave_up_itself(configure):
    async def evaluate(*more, hooks=None):
        config = configure(ONE_AT_A_TIME, "eval.episodes=4", *more, hooks=hooks)
        return to_scores(await app.evaluate(config, [None], app.Observer()))

    scores = await evaluate("rollout.max_attempts=1", hooks=failing_every_other_episode())
    assert "100%); 2 given up; tasks not played in full: " in format_scores(scores)
    assert (await evaluate("eval.temperature=0")).results[0].set_aside == {}


async def test_sinks_get_what_was_given_up_and_a_new_curve_after_a_change(configure, learner):
    async def figures(*more):
        config = configure("train.max_updates=1", "eval.episodes=2", *more)
        await dart.arun(config)
        tasks = [Task("one"), Task("two")]
        async with open_for_run(config, tasks=tasks) as (store, reader):
            unsent = Unsent(store, reader, config.run.dir / "sent.json")
            rollouts = Rollouts(await reader.counts(), [True], given_up=3, tasks_set_aside=1)
            points = await unsent.take(rollouts, last=True)
            unsent.confirm()
        return {name: value for point in points for name, value in point.values.items()}

    first = await figures("data.drop_no_signal=false")
    assert (first["rollout/given_up"], first["rollout/tasks_set_aside"]) == (3, 1)
    assert first["eval/given_up"] == 0
    second = await figures("policy.max_tokens=7")
    rates = {name for name in second if "success_rate" in name}
    assert rates == {"eval/success_rate_2", "rollout/success_rate_2"}


@pytest.mark.parametrize(
    ("edited", "count"),
    [(rows("other", 6), 4), ([*rows("sum", 3), {"id": 3, "question": "edited"}], 1)],
    ids=["another table", "one row"],
)
async def test_other_rows_under_played_ids_are_refused(table, edited, count):
    before = await dart.arun(table(rows("sum", 4)))
    with pytest.raises(dart.ConfigError, match=rf"defined otherwise \({count}: .* new ids, or"):
        await dart.arun(table(edited))
    assert await dart.arun(table(rows("sum", 4))) == before


async def test_rows_may_be_reordered_and_appended(table, store_setting):
    await dart.arun(table(rows("sum", 2), *store_setting))
    turned = [dict(reversed(row.items())) for row in reversed(rows("sum", 2))]
    summary = await dart.arun(table(turned, *store_setting))
    assert (summary.episodes.scored, summary.periods) == (2, [])
    summary = await dart.arun(table(rows("sum", 3), *store_setting))
    assert [(period.changed, period.n) for period in summary.periods] == [([], 2), (["tasks"], 1)]


async def test_an_edited_task_file_is_refused_once_it_has_been_played(tmp_path, emulator, vllm):
    async def run(instruction):
        task = {"instruction": instruction, "evaluator": {"func": "infeasible"}}
        return await dart.arun(
            dart.load_config(write_osworld(tmp_path, emulator, vllm, {"t": task}))
        )

    vllm.reply = lambda _: (400, {"error": {"message": "refused"}})
    with pytest.raises(dart.RemoteError):
        await run("Broken.")
    vllm.reply = replying("call_user()")
    assert (await run("Mended.")).episodes.scored == 2
    with pytest.raises(dart.ConfigError, match=r"defined otherwise \(1: 't'\)"):
        await run("Another.")


async def test_a_move_or_an_address_in_memory_makes_no_other_task(configure, tmp_path):
    def task(project, image="a.png"):
        data = {"image": f"{project}/{image}", "tool": object(), "words": {"a", "b"}, 1: (2,)}
        return Task("one", data | {"page": f"file://{project}/deeper{project}/p.html"}, varies=True)

    config = configure()
    await dart.arun(config)
    async with open_for_run(config) as (store, reader):
        kept = task(tmp_path)
        await store.set_tasks([kept])
        moved = tmp_path / "moved"
        assert await reader.redefined_tasks([task(moved)], moved / "run") == []
        assert await reader.redefined_tasks([task(moved, "b.png")], moved / "run") == ["one"]


@pytest.mark.parametrize("by_the_release", [False, True])
@pytest.mark.parametrize("change", ["agent.max_images=2", "policy.temperature=0.5"])
async def test_a_half_played_group_is_not_finished_with_other_settings(
    configure, tmp_path, change, by_the_release
):
    await stop_at_the_third_episode(configure)
    if by_the_release:
        as_the_release_stored_it(tmp_path / "run")
    config = configure(change)
    summary = await dart.arun(config)
    key = change.partition("=")[0]
    assert [(period.changed, period.n) for period in summary.periods] == [([], 2), ([key], 4)]
    assert summary.given_up == 2
    assert f"100.0% of 4 after a change of {key}" in format_summary(summary)
    snapshot = await snapshot_of(config)
    assert [(point["period"], point["n"]) for point in snapshot.overview["success"]] == [
        (0, 2),
        (1, 4),
    ]
    assert sum(row.scored for row in snapshot.tasks.page({})["rows"]) == 4


@pytest.mark.parametrize("by_the_release", [False, True])
async def test_harmless_edits_finish_it_at_its_own_size(configure, tmp_path, by_the_release):
    await stop_at_the_third_episode(configure)
    if by_the_release:
        as_the_release_stored_it(tmp_path / "run")
    edits = ["rollout.group_size=3", "env.timeout=5", "env.settle_after_reset=60.0"]
    summary = await dart.arun(configure(*edits, "tasks.names=two,one"))
    assert (summary.episodes, summary.periods) == (Counts(scored=4 + 3, cancelled=1), [])


async def test_a_change_that_never_scored_can_be_taken_back(configure):
    await stop_at_the_third_episode(configure)
    async with open_for_run(configure("policy.max_tokens=1")):
        pass
    summary = await dart.arun(configure())
    assert (summary.episodes.scored, summary.periods) == (8, [])


async def test_removing_a_setting_that_has_no_effect_begins_no_period(table):
    await dart.arun(table(rows("sum", 1), "env.settle_after_reset=3", "agent.max_texts=2"))
    summary = await dart.arun(table(rows("sum", 1), "rollout.passes=2"))
    assert (summary.episodes.scored, summary.periods) == (2, [])


async def test_an_edited_reward_begins_a_new_period(table, tmp_path):
    for passes in (1, 2):
        (tmp_path / "edited_reward.py").write_text(f"def score(task, answer): return 1 # {passes}")
        settings = ["agent.reward=edited_reward:score", f"rollout.passes={passes}"]
        summary = await dart.arun(table(rows("sum", 1), *settings))
    assert [period.changed for period in summary.periods] == [[], ["code"]]


@pytest.mark.parametrize(("change", "pooled"), [("env.timeout=5", 2), ("env.options.level=2", 0)])
async def test_the_pool_offers_no_success_of_other_settings(
    configure, vllm, learner, change, pooled
):
    settings = ["train.groups_per_update=1", "data.pool=true", "eval.episodes=0"]
    await dart.arun(configure(*settings))
    vllm.reply = lambda _: completion("type b")
    summary = await dart.arun(configure(*settings, "rollout.passes=2", change))
    assert summary.pool_episodes == pooled


@pytest.mark.slow
@pytest.mark.parametrize("source", ["earlier", "exported"])
async def test_the_pool_imports_no_success_of_another_task(
    tmp_path, emulator, vllm, learner, source
):
    def config(second, *settings):
        tasks = {"a": INFEASIBLE, "b": INFEASIBLE | {"instruction": second}}
        return dart.load_config(write_osworld(tmp_path, emulator, vllm, tasks), settings)

    vllm.reply = replying("call_user()")
    await dart.arun(config("Fly.", "run.dir=earlier", "rollout.group_size=1"))
    async with open_for_reading(tmp_path / "earlier") as reader:
        await export_dart_gui(reader, tmp_path / "exported")
    settings = ["train.max_updates=1", "eval.episodes=0", "data.pool=true"]
    events = []
    await dart.arun(config("Swim.", *settings, f"data.pool_from={source}"), on_event=events.append)
    [message] = [event.message for event in events if event.kind == "pool"]
    assert "has 1 successes" in message
    assert "1 are of another task with the same id" in message


def test_every_setting_is_classified_once():
    lists = [
        _effects.FIXED,
        _effects.CHOOSE_TASKS,
        _effects.CHANGE_EPISODES,
        _effects.CHANGE_SCORES,
        _effects.CHANGE_ONLY_GROUP_SCORES,
        _effects.CHANGE_ONLY_EVALUATIONS,
        _effects.CHANGE_ONLY_TRAINING_EPISODES,
        _effects.CHANGE_NO_EPISODE,
    ]
    wrong = [
        f"{section}.{name}"
        for section in FIELDS.keys() - set(_effects.SECTIONS_THAT_CHANGE_NO_EPISODE)
        for name in FIELDS[section]
        if sum(f"{section}.{name}" in keys for keys in lists) != 1
    ]
    assert wrong == [], "Enter each in one list of dart/config/_effects.py."


def another(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float | None):
        return (value or 0) + 3
    if isinstance(value, dict):
        return {"other": 1}
    return ("--other",) if isinstance(value, tuple) else "screenshot"


def test_the_fingerprint_follows_the_classification(configure):
    config = configure("judge.model=j", "judge.url=http://127.0.0.1:1", "judge.rubric=Be brief.")
    tasks = [Task("one")]
    found = set()
    for section, fields in FIELDS.items():
        for name in fields if getattr(config, section) else ():
            key = f"{section}.{name}"
            if key not in (*_effects.FIXED, *_effects.CHOOSE_TASKS):
                values = getattr(config, section)
                edited = replace(values, **{name: another(getattr(values, name))})
                exam = eval_fingerprint(replace(config, **{section: edited}), tasks)
                if exam != eval_fingerprint(config, tasks):
                    found.add(key)
    assert found == {
        *_effects.CHANGE_EPISODES,
        *_effects.CHANGE_SCORES,
        *_effects.CHANGE_ONLY_EVALUATIONS,
    }
    thrifty = replace(config.policy, vllm_args=("--gpu_memory_utilization", "0.5", "--api-key=k"))
    assert eval_fingerprint(replace(config, policy=thrifty), tasks) == eval_fingerprint(
        config, tasks
    )


@pytest.mark.parametrize(
    "change",
    ["policy.tool_parser=pythonic", "env.settle_after_reset=1", "env.settle_after_action=1"],
)
async def test_eval_after_a_change_is_a_new_evaluation(configure, vllm, change):
    async def rate(*more):
        found = await app.evaluate(configure("eval.episodes=2", *more), [None], app.Observer())
        return to_scores(found).results[0].scored.success_rate

    assert await rate() == 1
    vllm.reply = lambda _: completion("type b")
    assert (await rate(change), await rate(), await rate("env.timeout=5")) == (0, 1, 1)


async def test_an_evaluation_by_the_release_stays_with_its_settings(configure, vllm, monkeypatch):
    async def evaluate(*more):
        found = await app.evaluate(configure("eval.episodes=2", *more), [None], app.Observer())
        return to_scores(found).results[0]

    with monkeypatch.context() as release:
        release.setattr("dart.rollout._evaluations.added_conditions", lambda *_: {})
        folder = (await evaluate("env.settle_after_action=1")).folder
    as_the_release_stored_it(Path(folder))
    vllm.reply = lambda _: completion("type b")
    for _ in range(2):
        assert (await evaluate("env.settle_after_action=1")).scored.success_rate == 1
        assert (await evaluate()).scored.success_rate == 0
