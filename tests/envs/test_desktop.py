"""From a model's reply to a real X desktop, and to the real desktop-env."""

import importlib.util
import json
import os
import shutil

import pytest
from support.desktop import open_desktop
from support.osworld import INFEASIBLE, replying, write_osworld
from support.runs import run_dart, status
from support.waiting import wait_for

import dart
from dart.testing import completion
from dart.testing._server import LoopbackServer

GRADER = os.environ.get("DART_TEST_GRADER")
pytestmark = pytest.mark.skipif(
    not (shutil.which("Xvfb") and importlib.util.find_spec("_tkinter")), reason="no Xvfb or no Tk"
)
needs_grader = pytest.mark.skipif(not GRADER, reason="DART_TEST_GRADER names no cache folder")


@pytest.fixture
def desktop(tmp_path, emulator):
    (tmp_path / "home").mkdir()
    with open_desktop(tmp_path / "home") as guest:
        emulator.guest = lambda: guest
        yield guest


def play(tmp_path, emulator, vllm, *calls):
    vllm.reply = replying(*calls, "finished()")
    overrides = ["rollout.group_size=1", "rollout.max_steps=20"]
    summary = dart.run(dart.load_config(write_osworld(tmp_path, emulator, vllm), overrides))
    assert (summary.episodes.scored, summary.last_fault) == (1, None)


def test_every_action_lands_on_its_pixel(tmp_path, emulator, vllm, desktop):
    # The model sees 1932x1092, so its (1908,89) is the screen's (1896,88).
    steps = {
        "click(start_box='(1908,89)')": [("Button-1", 1896, 88), ("ButtonRelease-1", 1896, 88)],
        "left_double(start_box='<|box_start|>(966,546)<|box_end|>')": [
            (name, 960, 540)
            for name in ("Button-1", "ButtonRelease-1", "Double-Button-1", "ButtonRelease-1")
        ],
        "right_single(start_box='(0,0,322,182)')": [("Button-3", 160, 90)],
        "drag(start_box='(322,182)', end_box='(5000,5000)')": [
            ("Button-1", 320, 180),
            ("ButtonRelease-1", 1919, 1079),
        ],
        "scroll(start_box='(483,273)', direction='down')": [("Button-5", 480, 270)] * 5,
        "scroll(direction='up')": [("Button-4", 480, 270)] * 5,
        "hover(start_box='(644,364)')\n\nhotkey(key='ctrl s')": [("Control-s", 640, 360)],
        "wait()\n\npress(key='arrowleft')": [("Left", 640, 360)],
        "keydown(key='ctrl')\n\npress(key='s')\n\nkeyup(key='ctrl')": [("Control-s", 640, 360)],
        "hotkey(key='nosuchkey 你')": [],
    }
    play(tmp_path, emulator, vllm, *steps)
    assert desktop.events() == [event for events in steps.values() for event in events]


def test_typed_text_arrives_unchanged(tmp_path, emulator, vllm, desktop):
    ascii_signs = "".join(map(chr, range(32, 127)))
    many = "".join(map(chr, range(0x4E00, 0x4E30)))  # more than a keyboard has spare keys
    text = f"a<b>c 'q' \"q\" C:\\new\n\n你好世界 é {many}\t{ascii_signs}\n"
    play(tmp_path, emulator, vllm, f"type(content={text!r})")
    wait_for(lambda: desktop.typed().endswith("~\n"))
    assert desktop.typed() == text


def osworld_tasks(files):
    def execute(command):
        return {"type": "execute", "parameters": {"command": command, "shell": True}}

    download = {"files": [{"url": f"{files}/start.json", "path": "settings.json"}]}
    wrap = {"type": "rule", "rules": {"expected": {"wrap": "on"}}}
    return {
        "command": {
            "instruction": "command",
            "config": [execute("echo ready > marker")],
            "evaluator": {
                "func": "exact_match",
                "result": {"type": "vm_command_line", "command": "cat marker typed", "shell": True},
                "expected": {"type": "rule", "rules": {"expected": "ready\non"}},
            },
        },
        "file": {
            "instruction": "file",
            "evaluator": {
                "func": "compare_text_file",
                "result": {"type": "vm_file", "path": "typed", "dest": "typed.txt"},
                "expected": {"type": "cloud_file", "path": f"{files}/gold", "dest": "gold.txt"},
            },
        },
        "settings": {
            "instruction": "settings",
            "config": [{"type": "download", "parameters": download}],
            "evaluator": {
                "postconfig": [execute('sed -i "s/off/$(cat typed)/" settings.json')],
                "func": ["check_json_settings", "check_include_exclude"],
                "result": [
                    {"type": "vm_file", "path": "settings.json", "dest": "settings.json"},
                    {"type": "vm_terminal_output"},
                ],
                "expected": [
                    wrap,
                    {"type": "rule", "rules": {"include": [], "exclude": ["error"]}},
                ],
            },
        },
    }


@pytest.fixture
def files():
    content = {"/gold": b"on", "/start.json": b'{"wrap": "off"}'}
    server = LoopbackServer(lambda request: (200, content[request.path]))
    yield f"http://127.0.0.1:{server.port}"
    server.close()


@needs_grader
@pytest.mark.grader
@pytest.mark.parametrize("solved", [True, False])
@pytest.mark.parametrize("name", ["command", "file", "settings"])
def test_the_real_grader_scores(tmp_path, emulator, vllm, desktop, files, name, solved):
    vllm.reply = replying(f"type(content='{'on' if solved else 'no'}')", "finished()")
    config = write_osworld(tmp_path, emulator, vllm, {name: osworld_tasks(files)[name]})
    settings = [f"osworld.cache={GRADER}", "rollout.group_size=1", "env.settle_after_action=0.5"]
    result = run_dart(
        "run", config, *(f"--set={one}" for one in settings), cwd=tmp_path, timeout=3600
    )
    found = status(tmp_path / "run")
    assert (found["episodes"]["fault"], found["success_rate"]) == (0, solved), result.stderr


@needs_grader
@pytest.mark.grader
def test_a_launch_that_the_real_grader_only_logs_is_a_fault(tmp_path, emulator, vllm, desktop):
    vllm.reply = lambda _: completion("Action: call_user()")
    launch = {"type": "launch", "parameters": {"command": ["no-such-program"]}}
    config = write_osworld(tmp_path, emulator, vllm, {"one": INFEASIBLE | {"config": [launch]}})
    settings = [f"--set=osworld.cache={GRADER}", "--set=rollout.max_attempts=1"]
    assert run_dart("run", config, *settings, cwd=tmp_path, timeout=3600).returncode == 1
    assert "/setup/launch" in json.dumps(status(tmp_path / "run")["last_fault"])
