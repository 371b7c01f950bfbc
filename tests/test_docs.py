import re
import runpy
import sys
from pathlib import Path

import anyio
import pytest
from support.fake_env import Hooks
from support.runs import ROOT, game_config, png, stored_episodes

import dart
from dart.records import Action
from dart.testing import MODEL, completion


def example(containing, page="library"):
    blocks = re.findall(r"```\w+[^\n]*\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.S)
    found = next(block for block in blocks if containing in block)
    assert found.count("\n") < 40
    return found


def test_the_config_reference_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "config_reference.py"))
    assert script["PAGE"].read_text() == script["current_page"](), "run scripts/config_reference.py"


def test_the_actor_example(capsys):
    exec(example("Supervisor"), {})
    assert capsys.readouterr().out == "49\n"


def test_the_environment_example_with_the_agent_example(tmp_path, vllm):
    (tmp_path / "echo.py").write_text(example("EnvProvider"))
    (tmp_path / "parrot.py").write_text(example("Parrot"))
    vllm.reply = lambda _: completion("one")
    config = game_config(tmp_path, vllm, "env.kind=echo:Echo", "agent.kind=parrot:Parrot")
    assert dart.run(config).success_rate == 0.5


def test_the_example_of_an_agent_made_of_parts(tmp_path, vllm):
    (tmp_path / "pointer.py").write_text(example("class Pointer"))
    hooks = Hooks()
    hooks.screenshot = png()  # 16 by 9 pixels, which the model sees as 392 by 224
    call = '{"name": "click", "arguments": {"x": 196, "y": 112}}'
    vllm.reply = lambda _: completion(f"<tool_call>{call}</tool_call>")
    settings = ["agent.kind=pointer:Pointer", "agent.options.hint=Aim well.", "agent.max_images=2"]
    short = ["tasks.names=one", "rollout.group_size=1", "rollout.max_steps=3"]
    config = game_config(tmp_path, vllm, *settings, *short, hooks=hooks)
    dart.run(config)
    [episode] = anyio.run(stored_episodes, config)
    last = episode.steps[2]
    assert [message.role for message in last.prompt] == ["system", "user", "assistant", "user"]
    assert last.prompt[0].parts[0].endswith("Aim well.")
    assert last.actions == [Action("click", 8, 4.5)]


def test_the_event_example(tmp_path, vllm):
    exec(example("open_run"), names := {})
    assert anyio.run(names["train_until_good"], game_config(tmp_path, vllm)).data["reward"] == 1


@pytest.mark.slow
@pytest.mark.parametrize("form", [[], ["agent.kind=mine:agent", "agent.command=[]"]])
def test_the_examples_of_your_own_agent(tmp_path, vllm, learner, monkeypatch, form):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    files = {"agent.py": "sys.stdin", "mine.py": "AsyncOpenAI", "config.toml": "[agent]"}
    for name, containing in files.items():
        (tmp_path / name).write_text(example(containing, "agents"))
    (tmp_path / "tasks.jsonl").write_text('{"question": "2+2?", "result": "4"}')
    replies = ["4", "5"]
    vllm.reply = lambda _: completion(replies.pop())
    served = [f"policy.model={MODEL}", f'policy.urls=["{vllm.url}"]']
    short = ["rollout.group_size=2", "eval.episodes=0"]
    summary = dart.run(dart.load_config(tmp_path / "config.toml", [*served, *short, *form]))
    assert (summary.success_rate, summary.policy_version) == (0.5, 1)


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}

    broken = []
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_architecture_names_only_files_that_exist():
    page = (ROOT / "docs" / "architecture.md").read_text()
    paths = set(re.findall(r"`(\w+/[\w/.]*)`", page)) - {"dart/"}
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "dart" / path).exists()] == []
