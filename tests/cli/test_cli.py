"""The real command, in a process of its own."""

import json
import os
import pty
import signal
from contextlib import suppress

import pytest
from support.runs import ROOT, run_dart, start_dart, status, write_config
from support.waiting import wait_for

from dart.testing import FakeVllm, completion

SLOW = "env.options.seconds = 0.3\nenv.max_concurrent = 1\n"
UNSTOPPABLE = """
import anyio, pathlib
from support.fake_env import Game
class Stuck(Game):
    async def serve(self, *, task_status):
        pathlib.Path("stuck").touch()
        with anyio.CancelScope(shield=True):
            await anyio.sleep(120)
"""


@pytest.mark.slow
def test_init_writes_the_preset_and_keeps_an_edited_file(tmp_path):
    assert run_dart("init", "quickstart", cwd=tmp_path).returncode == 0
    written = tmp_path / "config.toml"
    assert written.read_text() == (ROOT / "config" / "quickstart.toml").read_text()
    written.write_text("mine")
    assert run_dart("init", "quickstart", cwd=tmp_path).returncode == 2
    assert written.read_text() == "mine"


@pytest.mark.slow
def test_run_status_and_export(tmp_path, vllm):
    vllm.reply = lambda _: completion("type a")
    result = run_dart("run", write_config(tmp_path, vllm), cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    assert "8 scored, 0 faults" in result.stdout
    assert "\x1b" not in result.stdout
    found = status(tmp_path / "run")
    assert found["episodes"] == {"scored": 8, "fault": 0, "cancelled": 0, "running": 0}
    assert (found["state"], found["success_rate"], found["evals"]) == ("finished", 1, [])

    run_dart("export", "run", "--format", "jsonl", "--out", "out/all.jsonl", cwd=tmp_path)
    lines = list(map(json.loads, (tmp_path / "out" / "all.jsonl").read_text().splitlines()))
    assert {(e["split"], e["outcome"], e["reward"], e["fault"]) for e in lines} == {
        ("train", "scored", 1, None)
    }
    assert len({line["id"] for line in lines}) == 8
    step = {"reply": "type a", "policy_version": 0, "token_ids": [7, 8], "logprobs": [-0.5, -0.5]}
    step["actions"] = [{"kind": "type", "text": "a"}]
    assert {key: lines[0]["steps"][0][key] for key in step} == step
    assert run_dart("export", "run", "--out", "run/dart.db", cwd=tmp_path).returncode == 2
    log = (tmp_path / "run" / "logs" / "dart.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in log].count("scored") == 8


@pytest.mark.slow
def test_bad_input_exits_with_2_and_creates_nothing(tmp_path):
    result = run_dart("run", write_config(tmp_path), "--set", "run.sed=1", cwd=tmp_path)
    assert result.returncode == 2
    assert result.stderr == "--set: run.sed is not a setting. Did you mean seed?\n"
    assert run_dart("status", "run", cwd=tmp_path).returncode == 2


@pytest.mark.slow
def test_an_unreachable_server_exits_with_1_and_leaves_a_readable_run(tmp_path):
    with FakeVllm() as gone:
        config = write_config(tmp_path, gone)
    result = run_dart("run", config, cwd=tmp_path)
    assert result.returncode == 1
    assert f"cannot connect to the model server at {gone.url}" in result.stderr
    assert "Traceback" not in result.stderr
    found = status(tmp_path / "run")
    assert (found["state"], found["success_rate"]) == ("failed", None)
    assert run_dart("export", "run", "--out", "out", cwd=tmp_path).returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("backend", "stop", "code", "state"),
    [
        ("uvloop", signal.SIGINT, 130, "interrupted"),
        ("trio", signal.SIGINT, 130, "interrupted"),
        ("asyncio", signal.SIGTERM, 130, "interrupted"),
        ("uvloop", signal.SIGKILL, -9, "crashed"),
    ],
)
def test_the_same_command_resumes(tmp_path, vllm, backend, stop, code, state):
    config = write_config(tmp_path, vllm, f'{SLOW}run.backend = "{backend}"')
    with start_dart("run", config, cwd=tmp_path) as process:
        wait_for(lambda: len(vllm.requests) >= 2)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate(timeout=60)[1]
    assert (process.returncode, status(tmp_path / "run")["state"]) == (code, state)
    assert "Resuming" in run_dart("run", config, cwd=tmp_path).stdout
    assert status(tmp_path / "run")["episodes"]["scored"] == 8


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["uvloop", "asyncio", "trio"])
def test_a_second_interrupt_stops_at_once(tmp_path, vllm, backend):
    (tmp_path / "stuck_env.py").write_text(UNSTOPPABLE)
    settings = ["--set=env.kind=stuck_env:Stuck", f"--set=run.backend={backend}"]
    with start_dart("run", write_config(tmp_path, vllm), *settings, cwd=tmp_path) as process:
        wait_for((tmp_path / "stuck").exists)
        process.send_signal(signal.SIGINT)
        assert "Ctrl-C again" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(20) == 130


@pytest.mark.slow
def test_a_terminal_gets_the_live_view(tmp_path, vllm, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with start_dart("run", write_config(tmp_path, vllm, SLOW), cwd=tmp_path, stdout=terminal):
        os.close(terminal)
        shown = b""
        with os.fdopen(screen, "rb", buffering=0) as reader, suppress(OSError):
            while chunk := reader.read(4096):
                shown += chunk
    for words in ("sampling", "about 0:0", "1 running", "of the last", "version 0", "1/1"):
        assert words.encode() in shown


@pytest.mark.slow
def test_a_missing_extra_gives_its_install_command(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    result = run_dart("run", write_config(tmp_path), cwd=tmp_path, python_path=[tmp_path])
    assert result.returncode == 2
    assert "pip install 'dart-rl[train] @ file://" in result.stderr


@pytest.mark.slow
def test_exporting_to_standard_output_appends(tmp_path, vllm):
    run_dart("run", write_config(tmp_path, vllm), cwd=tmp_path)
    with (tmp_path / "all").open("a") as file:
        for name in ("-", "/dev/stdout"):
            run_dart("export", "run", "--out", name, cwd=tmp_path, stdout=file)
    assert len((tmp_path / "all").read_text().splitlines()) == 16


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("def (", "mine.py:1:"),
        ("from dart.envs import EnvProvider as Mine", "lacks open"),
        ("from support.fake_env import Game\nclass Mine(Game): tasks = list", "gave no task"),
    ],
)
def test_a_broken_environment_module_is_bad_input(tmp_path, vllm, source, complaint):
    (tmp_path / "mine.py").write_text(source)
    result = run_dart("run", write_config(tmp_path, vllm), "--set=env.kind=mine:Mine", cwd=tmp_path)
    assert (result.returncode, complaint in result.stderr) == (2, True)
