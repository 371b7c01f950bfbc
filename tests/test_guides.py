"""The first steps of the tutorial and of each guide, with the files and commands on their pages."""

import json
import os
import re
import runpy
import signal
import sys
import tomllib
from pathlib import Path
from statistics import mean

import anyio
import pytest
from support.manual import Page, dart_here, viewed
from support.osworld import INFEASIBLE
from support.runs import ROOT, run_dart, stored_episodes, stored_summary

import dart
from dart.tasks import split_tasks, table_tasks
from dart.testing import MODEL, EmulatorServer, FakeLearner, completion

PAGES = ["tutorial", "web", "agents", "verl", "osworld", "extending"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The reader's working folder, with .venv activated. Its modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def served(vllm):
    """The settings that put fakes in place of the model server and the learner."""
    with FakeLearner():
        yield [f"policy.model={MODEL}", f"policy.urls={vllm.url}"]


def summary_of(run):
    config = dart.load_config("config.toml", [f"run.dir={run}"])
    return anyio.run(stored_summary, config)


def is_right(request):
    """The fake model is right for half of the seeds at first, and more often once it is trained."""
    return request["seed"] % (2 if request["model"] == MODEL else 5) > 0


def last_message(request):
    return "".join(part["text"] for part in request["messages"][-1]["content"])


@pytest.mark.parametrize("name", PAGES)
def test_a_page_installs_dart_with_scripts_and_extras_that_exist(name):
    page = Page(name)
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    named = ",".join(re.findall(r"pip install -e '\.\[(.*?)\]'", page.text))
    assert set(named.split(",")) <= {"", *extras["optional-dependencies"]}
    assert all((ROOT / script).is_file() for script in re.findall(r"scripts/\w+", page.text))
    assert page.commands("source") == [[".venv/bin/activate"]]


@pytest.mark.slow
def test_the_tutorial(folder, vllm, served, capsys):
    page = Page("tutorial")
    page.save_files(folder)
    rows = map(json.loads, (folder / "tasks.jsonl").read_text().splitlines())
    trips = {row["prompt"][-1]["content"]: row for row in rows}

    def reply(request):
        trip = trips[last_message(request)]
        return completion(f"{trip['city'] if is_right(request) else 'Lima'}, {trip['day']}")

    def press_ctrl_c_once_trained(request):
        if request["model"] != MODEL and next(presses, False):
            os.kill(os.getpid(), signal.SIGINT)
        return reply(request)

    doctor, attempt, run, status, view, stopped, resumed, compare = page.commands("dart")
    vllm.reply = reply
    assert "392" in dart_here(capsys, doctor, *served)
    assert "Lima, Friday" in dart_here(capsys, attempt, *served)

    dart_here(capsys, run, *served, "train.max_updates=2")
    first = summary_of("runs/first")
    assert [(one.version, one.n) for one in first.evals] == [(0, 78), (2, 78)]
    assert first.change.low > 0
    assert first.scores["day"] == 1 > first.scores["city"] == first.scores["exact"]
    assert "exact" in dart_here(capsys, status)
    assert "<title>" in viewed(view, folder)

    presses = iter([True])
    short = [*served, "train.max_updates=6", "eval.episodes=8"]
    vllm.reply = press_ctrl_c_once_trained
    assert "resumes" in dart_here(capsys, stopped, *short, exit_code=130)
    assert summary_of("runs/slow").policy_version < 6
    dart_here(capsys, resumed, *short)
    assert summary_of("runs/slow").policy_version == 6
    assert "<title>" in viewed(compare, folder)


@pytest.mark.slow
def test_the_tutorials_trivial_policies_score_what_it_says(folder):
    page = Page("tutorial")
    page.save_files(folder)
    config = dart.load_config("config.toml")
    tasks = table_tasks(config, print)
    held_out = [task.data for task in split_tasks(config, tasks).eval]
    score = runpy.run_path("trips.py")["score"]
    cities = "|".join({row["city"] for row in held_out})

    def figures(policy):
        scores = [score(row, policy(row)) for row in held_out]
        reward = mean(one["reward"] for one in scores)
        return reward, mean(one["exact"] for one in scores)

    def copying(place):
        return lambda row: (
            f"{re.findall(cities, row['prompt'][-1]['content'])[place]}, {row['day']}"
        )

    replies = {f"{task.data['city']}, {task.data['day']}" for task in tasks}
    constant = max(figures(lambda _, reply=reply: reply) for reply in replies)
    copied = max(figures(copying(0)), figures(copying(-1)))
    for reward, success in (constant, copied):
        assert f"| {reward:.2f} | {success:.0%} |" in page.text


@pytest.mark.slow
def test_the_web_guide(folder, vllm, served, capsys):
    page = Page("web")
    page.save_files(folder)

    def reply(request):
        item = re.search(r"Click (\w+) to cross", last_message(request))[1]
        other = "milk" if item != "milk" else "eggs"
        return completion(f"click {item if request['seed'] % 2 else other}")

    vllm.reply = reply
    doctor, attempt, run, view = page.commands("dart")
    assert "cross-off: passed" in dart_here(capsys, doctor, *served)
    assert "Shopping list" in dart_here(capsys, attempt, *served)
    dart_here(capsys, run, *served, "rollout.passes=2", "rollout.group_size=4", "eval.episodes=0")
    episodes = anyio.run(stored_episodes, dart.load_config("config.toml"))
    assert {episode.reward for episode in episodes} == {0, 1}
    for episode in episodes:
        clicked = episode.steps[0].reply.removeprefix("click ")
        assert episode.reward == (clicked in episode.instruction)
    assert summary_of("runs/todo").policy_version == 1
    assert "<title>" in viewed(view, folder)


@pytest.mark.slow
def test_the_agent_guide(folder, vllm, served, capsys):
    """test_docs.py trains this page's agents."""
    page = Page("agents")
    page.save_files(folder)
    vllm.reply = lambda _: completion("It is 4.")
    doctor, attempt, run, view = page.commands("dart")
    dart_here(capsys, doctor, *served)
    assert re.search(
        r"What is 2\+2\?.*It is 4.*Reward 1", dart_here(capsys, attempt, *served), re.S
    )
    assert run[1] == attempt[1]
    assert dart.load_config(run[1]).run.dir == folder / view[1]


@pytest.mark.slow
def test_the_verl_guide(folder, vllm, served, capsys):
    page = Page("verl")
    page.save_files(folder)
    [config] = [block.text for block in page.blocks if block.language == "toml"]
    (folder / "config.toml").write_text(config)

    def reply(request):
        a, b = map(int, re.findall(r"\d+", last_message(request)))
        return completion(f"{a}+{b} is {a + b + request['seed'] % 2}.")

    vllm.reply = reply
    rehearsal, doctor, attempt, run, view = page.commands("dart")
    dart_here(capsys, rehearsal, *served)
    rehearsed = summary_of("runs/rehearsal")
    assert [(one.version, one.n) for one in rehearsed.evals] == [(0, 8), (1, 8)]
    assert 0 < rehearsed.by_tag["sums"].success_rate < 1
    dart_here(capsys, doctor, *served)
    assert "What is 0+0?" in dart_here(capsys, attempt, *served)
    dart_here(capsys, run, *served, "train.max_updates=1", "eval.episodes=0")
    assert summary_of(view[1]).groups["trained"] == 16


@pytest.mark.slow
def test_the_osworld_guide(folder, vllm, served, capsys):
    """cli/test_moving_over.py runs this page's rehearsal, with the real learner."""
    page = Page("osworld")
    page.save_files(folder)
    examples = folder / "evaluation_examples"
    (examples / "examples_new/os").mkdir(parents=True)
    for name in "abcde":
        (examples / f"examples_new/os/{name}.json").write_text(json.dumps(INFEASIBLE))
    (examples / "trainset_new_181.json").write_text(json.dumps({"os": list("abcde")}))
    calls = ["call_user()", "finished()"]
    vllm.reply = lambda request: completion(f"Action: {calls[request['seed'] % 2]}")
    settings = [*served, "policy.gpus=[]", "train.gpus=[]", "osworld.cache=cache"]
    settings += ["env.settle_after_reset=0", "rollout.passes=1", "rollout.group_size=4"]
    settings += ["train.groups_per_update=1", "eval.episodes=0"]

    init, _, prepare, doctor, run, view, export = page.commands("dart")
    with EmulatorServer({"rehearsal": 4}) as emulator:
        address = emulator.url.removeprefix("http://")
        (folder / ".env").write_text(page.files[".env"].replace("127.0.0.1:50003", address))
        dart_here(capsys, init)
        for command in (prepare, doctor, run):
            dart_here(capsys, command, *settings)
        assert emulator.vms == {}
    assert summary_of(view[1]).policy_version > 0
    dart_here(capsys, export)
    assert {file.read_text() for file in folder.glob("results/*/reward.txt")} == {"0.0", "1.0"}


@pytest.mark.slow
@pytest.mark.usefixtures("forked_torch")
def test_the_guide_to_a_new_method(folder):
    page = Page("extending")
    page.save_files(folder)
    doctor, own, default, view = page.commands("dart")
    checked = run_dart(*doctor, cwd=folder)
    assert (checked.returncode, "rloo:leave_one_out" in checked.stdout) == (0, True), checked.stdout
    for command in (own, [*default, "--set=train.max_updates=1"]):
        result = run_dart(*command, cwd=folder)
        assert result.returncode == 0, result.stderr
    first, *_, last = summary_of("runs/rloo").evals
    assert last.success_rate > first.success_rate + 0.3
    assert summary_of("runs/grpo").policy_version == 1
    assert "<title>" in viewed(view, folder)
