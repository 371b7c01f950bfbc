"""OSWorld tasks and configs for tests."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from dart.testing import MODEL, completion
from support.runs import ROOT

TOKEN = "t0ken-of-tests"
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the sample data is absent")
INFEASIBLE = {"instruction": "Do the impossible.", "evaluator": {"func": "infeasible"}}


def write_osworld(folder, emulator, vllm, tasks=None, text=""):
    tasks = tasks or {"one": INFEASIBLE}
    (folder / "examples" / "os").mkdir(parents=True, exist_ok=True)
    for name, task in tasks.items():
        (folder / "examples" / "os" / f"{name}.json").write_text(json.dumps({"id": name, **task}))
    (folder / "tasks.json").write_text(json.dumps({"os": list(tasks)}))
    (folder / "config.toml").write_text(f"""
run.dir = "run"
tasks.file = "tasks.json"
tasks.root = "examples"
env.kind = "osworld"
env.urls = ["{emulator.url}"]
env.token = "{TOKEN}"
env.max_concurrent = 20
env.settle_after_reset = 0
env.settle_after_action = 0
osworld.cache = "cache"
agent.kind = "uitars"
policy.model = "{MODEL}"
policy.urls = ["{vllm.url}"]
rollout.group_size = 2
rollout.max_steps = 3
{text}""")
    return folder / "config.toml"


def replying(*calls):
    """The calls, one for each step of an episode."""

    def reply(request):
        step = sum(message["role"] == "assistant" for message in request["messages"])
        return completion(f"Thought: next.\nAction: {calls[min(step, len(calls) - 1)]}")

    return reply


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def fake_grader(folder):
    """A Python whose `desktop_env` is the small one beside this file."""
    package = shlex.quote(str(Path(__file__).with_name("fake_grader")))
    script = f'shift 2; PYTHONPATH={package} exec {shlex.quote(sys.executable)} -u "$@"'
    return write_program(folder / "python", script)
