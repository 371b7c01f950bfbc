"""The desktop with no VM. Its guards are tried with small limits and bounded commands."""

import io
import json
import os
import socket
from random import Random

import PIL.Image
import psutil
import pytest
from support.osworld import DATA, needs_data, write_program
from support.playing import episode_of, serving, write
from support.runs import ROOT, run_dart, start_dart
from support.waiting import wait_for

import dart
from dart.actors import Fault
from dart.envs import create_provider
from dart.envs.desktop import DesktopState
from dart.envs.desktop._system import missing_packages
from dart.envs.desktop.tasks import TASKS
from dart.records import Action
from dart.testing import MODEL, completion
from dart.testing._server import LoopbackServer

pytestmark = pytest.mark.anyio
needs_desktop = pytest.mark.skipif(bool(missing_packages()), reason="run `dart prepare` for it")

FOLDER = "terminal/make-folder"
OWN_TASK = """
from dart.envs.desktop import DesktopTask

def note(rng):
    return DesktopTask(
        instruction="Type.",
        start=[["mousepad", "note.txt"]],
        files={"note.txt": ""},
        check=lambda state: {"reward": state.text("note.txt") == TEXT, "files": len(state.folders)},
    )

TEXT = "Aa <b> ~ll\\t\\u00e9\\u4e2d\\u6587 $(x) \\"'\\nsecond line"
"""


@pytest.fixture
def anyio_backend():
    return "trio"


def desktop(folder, names, *overrides):
    return write(folder, f'env.kind = "desktop"\ntasks.names = {json.dumps(names)}', *overrides)


def test_the_preset_lists_every_task():
    config = dart.load_config(ROOT / "config" / "desktop.toml")
    assert list(config.tasks.names) == list(TASKS)
    lengths = [len(make(Random(seed)).solution) for make in TASKS.values() for seed in range(20)]
    assert (min(lengths), max(lengths) >= 10) == (1, True)
    assert max(lengths) <= config.rollout.max_steps


@pytest.mark.parametrize("name", TASKS)
def test_a_task_varies_and_no_spoiled_state_succeeds(name):
    instances = [TASKS[name](Random(seed)) for seed in range(8)]
    assert len({(one.instruction, str(one.files), str(one.start)) for one in instances}) > 3
    for one in instances:
        untouched = {path: text.encode() for path, text in one.files.items()}
        for files in ({}, untouched, dict.fromkeys(untouched, b"<\xff\0")):
            assert not one.check(DesktopState(files))


@pytest.mark.slow
@needs_desktop
def test_one_task_of_each_application_is_proved(tmp_path, vllm):
    names = ["terminal/switch-window", "files/delete-file", "editor/save-as", "calc/delete-row"]
    names.append("writer/add-paragraph")
    desktop(tmp_path, names)
    server = [f"--set=policy.urls={vllm.url}", f"--set=policy.model={MODEL}"]
    result = run_dart("doctor", "config.toml", "--tasks", *server, cwd=tmp_path)
    assert "all 5 passed, and 5 of them have a solution" in result.stdout, result.stdout


@pytest.mark.slow
@needs_desktop
async def test_a_task_of_ones_own_gets_any_text(tmp_path):
    (tmp_path / "own_desktop.py").write_text(OWN_TASK)
    async with (
        serving(desktop(tmp_path, ["own_desktop:note"])) as provider,
        episode_of(provider, "own_desktop:note") as episode,
    ):
        await episode.act(Action("type", text=__import__("own_desktop").TEXT))
        await episode.act(Action("hotkey", keys=("no-such-key",)))
        await episode.act(Action("hotkey", keys=("ctrl", "s")))
        assert await episode.score("finished") == {"reward": True, "files": 3}
        assert await episode.score("gave_up") == 0


@pytest.mark.slow
@needs_desktop
async def test_commands_reach_nothing_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("A_KEY", "the-secret")
    (tmp_path / "secret").write_text("the-secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        config = desktop(tmp_path, [FOLDER])
        async with serving(config) as provider, episode_of(provider, FOLDER) as episode:
            for path in (tmp_path / "secret", ROOT / "dart", tmp_path / "run"):
                assert "No such file" in await episode.run_shell(f"ls {path}")
            assert "secret" not in await episode.run_shell("env; cat /proc/*/environ")
            assert "refused" in await episode.run_shell(f"echo > /dev/tcp/127.0.0.1/{port}")
            assert "denied" in await episode.run_shell("ls /proc/1/fd")
            said = await episode.run_shell("touch /usr/bin/x /dev/x /x")
            assert said.count("Read-only") == 3
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.slow
@needs_desktop
async def test_limits_hold_and_the_episode_is_still_scored(tmp_path):
    limits = ["memory_mib=256", "processes=40", "disk_mib=16"]
    config = desktop(tmp_path, [FOLDER], *(f"env.options.{limit}" for limit in limits))
    hold = 'python -c \'import time; x = b"x" * ({} << 20); time.sleep(2); print("kept")\''
    forks = """python -c 'import os, time
for count in range(100):
    try: os.fork() or time.sleep(1) or os._exit(0)
    except OSError: break
print(count)'"""
    async with serving(config) as provider, episode_of(provider, FOLDER) as episode:
        assert "MemoryError" in await episode.run_shell(hold.format(300))
        together = await episode.run_shell(f"for i in 1 2 3 4; do {hold.format(100)} & done; wait")
        assert 0 < together.count("kept\n") < 3
        assert "No space" in await episode.run_shell("head -c 20M /dev/zero > big; rm big")
        assert 10 < int(await episode.run_shell(forks)) < 40
        await episode.act(Action("wait", seconds=1))
        for action in episode.solution:
            await episode.act(action)
        await episode.run_shell("kill -9 -1")  # its own processes, and no others
        await episode.act(Action("hotkey", keys=("ctrl", "alt", "t")))
        screen = PIL.Image.open(io.BytesIO((await episode.observe()).screenshot))
        assert len(screen.getcolors(2**16)) > 10  # the display is back, with a terminal
        await episode.run_shell("chmod 0 /tmp; kill -9 -1")  # now it cannot come back
        await episode.act(Action("click", 1, 1))
        assert await episode.score("max_steps") == 1


@pytest.mark.slow
@needs_desktop
def test_a_killed_run_leaves_nothing(tmp_path, vllm, monkeypatch):
    vllm.reply = lambda _: completion("press a")
    (scratch := tmp_path / "t").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    desktop(tmp_path, [FOLDER])
    server = [f"policy.urls={vllm.url}", f"policy.model={MODEL}", "rollout.group_size=2"]
    with start_dart("run", "config.toml", *(f"--set={one}" for one in server), cwd=tmp_path) as run:
        family = []

        def has_terminals():
            family[:] = psutil.Process(run.pid).children(recursive=True)
            return sum(one.info["name"] == "xterm" and one in family for one in running()) == 2

        wait_for(has_terminals)
        run.kill()
    wait_for(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))
    assert list(scratch.iterdir()) == []


def running():
    return psutil.process_iter(["name"])


@pytest.mark.slow
@needs_desktop
async def test_a_host_that_forbids_the_sandbox_is_told_why(tmp_path, monkeypatch):
    refusal = "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    for name in ("bwrap", "setpriv"):
        write_program(tmp_path / name, refusal)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    [check] = create_provider(desktop(tmp_path, [FOLDER])).quick_checks()
    with pytest.raises(Fault, match=r"uid map.*apparmor_restrict_unprivileged_userns"):
        await check.run()


def test_an_unknown_task_is_refused(tmp_path):
    with pytest.raises(dart.ConfigError, match="Did you mean calc/sum-column"):
        create_provider(desktop(tmp_path, ["calc/sum-colum"]))


@needs_data
@needs_desktop
def test_osworlds_tasks_that_need_a_vm_are_set_aside(tmp_path):
    root = DATA / "osworld"
    text = f'tasks.file = "{root}/sample_tasks.json"\ntasks.root = "{root}/examples_new"'
    tasks = create_provider(write(tmp_path, f'env.kind = "desktop"\n{text}')).tasks()
    reasons = {task.id[:8]: task.unsupported for task in tasks}
    assert (reasons["0bf05a7d"], reasons["08aced46"]) == ("", "")
    assert reasons["06fe7178"] == "the desktop lacks its set-up step chrome_open_tabs"


@pytest.mark.grader
@pytest.mark.skipif("DART_TEST_GRADER" not in os.environ, reason="set DART_TEST_GRADER to a folder")
@needs_desktop
async def test_the_real_grader_sets_up_and_scores_osworlds_format(tmp_path):
    files = LoopbackServer(lambda request: (200, b"right" if request.path == "/gold" else b""))
    path = "/home/user/Desktop/note.txt"
    save = ["python", "-c", "import pyautogui; pyautogui.hotkey('ctrl', 's')"]
    definition = {
        "instruction": "Type right.",
        "config": [
            {"type": "download", "parameters": {"files": [{"url": files.url, "path": path}]}},
            {"type": "open", "parameters": {"path": path}},
        ],
        "evaluator": {
            "postconfig": [
                {"type": "activate_window", "parameters": {"window_name": "note.txt"}},
                {"type": "execute", "parameters": {"command": save}},
            ],
            "func": "compare_text_file",
            "result": {"type": "vm_file", "path": path, "dest": "note.txt"},
            "expected": {"type": "cloud_file", "path": f"{files.url}/gold", "dest": "gold.txt"},
        },
    }
    (tmp_path / "os").mkdir()
    (tmp_path / "os" / "a.json").write_text(json.dumps(definition))
    cache = f"osworld.cache={os.environ['DART_TEST_GRADER']}"
    async with serving(desktop(tmp_path, ["os/a"], "tasks.root=.", cache)) as provider:
        for text, reward in (("right", 1), ("wrong", 0)):
            async with episode_of(provider, "a") as episode:
                await episode.act(Action("type", text=text))
                assert await episode.score("finished") == reward
    files.close()
