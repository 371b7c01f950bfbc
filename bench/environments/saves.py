"""Whether equal solutions of a task that saves a file all score 1 on a slow machine.

Usage: python -m bench.environments.saves SERVER_FOLDER [--episodes 20] [--load 2]

SERVER_FOLDER is OSWorld's `desktop_env/server`. It runs on Xvfb with LibreOffice, at a low priority
beside busy loops, and the real grader scores the file. The system's Python needs what that server
imports, with pyautogui on PYTHONPATH, and `python` must be on PATH.
"""

import argparse
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import psutil

import dart
from dart.envs import desktop
from dart.testing import MODEL, EmulatorServer, FakeGuest, FakeVllm, completion
from dart.testing._server import LoopbackServer

REPLIES = ["Action: type(content='191.6667\\n')", "Action: finished()"]
SERVE = "import main, sys; main.app.run(host='127.0.0.1', port=int(sys.argv[1]))"
SESSION = 'openbox & exec /usr/bin/python3 -c "$0" "$1"'


def task(home: Path, url: str) -> dict:
    """Its last steps are those of OSWorld's `libreoffice_calc/357ef137`, and of 121 others."""
    path = str(home / "book.xlsx")
    save = ["python", "-c", 'import pyautogui; pyautogui.hotkey("ctrl", "s");']
    window = {"window_name": "book.xlsx - LibreOffice Calc", "strict": True}
    wait_for_window = "until wmctrl -l | grep -q book.xlsx; do sleep 1; done"
    value = {"value": {"method": "approx:0.001", "ref": 191.6667}}
    return {
        "instruction": "Enter the total.",
        "config": [
            {"type": "download", "parameters": {"files": [{"url": url, "path": path}]}},
            {"type": "launch", "parameters": {"command": ["libreoffice", "--nologo", path]}},
            # As OSWorld's `open` does, which would need a desktop's file associations.
            {"type": "execute", "parameters": {"command": wait_for_window, "shell": True}},
        ],
        "evaluator": {
            "postconfig": [
                {"type": "activate_window", "parameters": window},
                {"type": "sleep", "parameters": {"seconds": 0.5}},
                {"type": "execute", "parameters": {"command": save}},
                {"type": "sleep", "parameters": {"seconds": 0.5}},
            ],
            "func": "compare_table",
            "result": {"type": "vm_file", "path": path, "dest": "book.xlsx"},
            "options": {
                "rules": [
                    {"type": "check_cell", "sheet_idx": 0, "coordinate": "A1", "props": value}
                ]
            },
        },
    }


def empty_workbook(folder: Path) -> bytes:
    (folder / "empty.csv").write_text("0\n")
    command = ["libreoffice", "--headless", "--convert-to", "xlsx", "empty.csv"]
    environment = os.environ | {"HOME": str(folder)}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return (folder / "empty.xlsx").read_bytes()


class RealServer(FakeGuest):
    """Passes requests on to a new copy of the guest's server. Only one runs at a time."""

    running = ExitStack()

    def __init__(self, folder: Path, home: Path) -> None:
        self.running.close()
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(Path(desktop.__file__).with_name("settings"), home / ".config")
        (home / ".Xauthority").touch()
        screen = ["-screen", "0", "1920x1080x24", "-nolisten", "tcp", "-noreset"]
        xvfb = self._start(["Xvfb", "-displayfd", "1", *screen], stdout=subprocess.PIPE, text=True)
        variables = {
            "HOME": str(home),
            "XDG_SESSION_TYPE": "x11",
            "DISPLAY": f":{xvfb.stdout.readline().strip()}",
        }
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        command = ["nice", "-n", "5", "dbus-run-session", "sh", "-c", SESSION, SERVE, str(port)]
        server = self._start(command, cwd=folder, env=os.environ | variables)
        self._url = f"http://127.0.0.1:{port}"
        while server.poll() is None:
            with suppress(httpx.HTTPError):
                httpx.get(f"{self._url}/platform")
                return
            time.sleep(0.2)
        raise RuntimeError("the guest's server did not start")

    def _start(self, command: list[str], **options: object) -> subprocess.Popen:
        process = self.running.enter_context(subprocess.Popen(command, **options))
        self.running.callback(kill_with_children, process.pid)
        return process

    def answer(self, request):
        headers = {"content-type": request.headers.get("content-type", "")}
        url = self._url + request.path
        reply = httpx.request(
            request.method, url, content=request.body, headers=headers, timeout=300
        )
        return reply.status_code, reply.content


def kill_with_children(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.NoSuchProcess):
                process.terminate()


def reply(request: dict) -> dict:
    step = sum(message["role"] == "assistant" for message in request["messages"])
    return completion(REPLIES[min(step, 1)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("server", type=Path)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--load", type=int, default=2, help="busy loops")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dart-bench-")))
        workbook = empty_workbook(folder)
        files = LoopbackServer(lambda _: (200, workbook))
        stack.callback(files.close)
        stack.enter_context(RealServer.running)
        emulator = stack.enter_context(EmulatorServer({"bench-token": 1}))
        emulator.guest = lambda: RealServer(arguments.server, folder / "home")
        vllm = stack.enter_context(FakeVllm())
        vllm.reply = reply
        for _ in range(arguments.load):
            busy = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(busy.kill)
        (folder / "calc").mkdir()
        (folder / "calc" / "save.json").write_text(json.dumps(task(folder / "home", files.url)))
        (folder / "config.toml").write_text(f"""
            tasks = {{ names = ["calc/save"], root = "." }}
            env = {{ kind = "osworld", urls = ["{emulator.url}"], token = "bench-token" }}
            agent.kind = "uitars"
            policy = {{ model = "{MODEL}", urls = ["{vllm.url}"] }}
            rollout.group_size = {arguments.episodes}
        """)
        summary = dart.run(dart.load_config(folder / "config.toml"))
    print(f"{summary.episodes}, of which {summary.success_rate:.0%} scored 1.")


if __name__ == "__main__":
    main()
