"""The drill's faults, each with what must come of it. A second exit code is that of a resume."""

import importlib.util
import re
import shutil
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import psutil
from _drill_stage import EPISODES, Missing, Stage
from support.mysql import MysqlServer, find_server
from support.osworld import TOKEN, fake_grader
from support.waiting import wait_for

from dart.testing import FakeGuest, completion, error

Inflict = Callable[[Stage], None]
WHOLE = f"{EPISODES} of {EPISODES} won"
UNHARMED = f"exit 0; {WHOLE}"
RETRIED = f"{UNHARMED}, faults stored"


@dataclass(frozen=True)
class Drill:
    name: str
    expected: str
    inflict: Inflict


FAULTS: list[Drill] = []


def fault(name: str, expected: str) -> Callable[[Inflict], None]:
    return lambda inflict: FAULTS.append(Drill(name, expected, inflict))


def spoil_replies(stage: Stage, spoiled: Callable[[], object], complaint: str) -> None:
    """Spoil the four tries of one call, which makes its attempt a fault."""
    reply, requests = stage.vllm.reply, stage.vllm.requests
    stage.vllm.reply = lambda request: spoiled() if 4 <= len(requests) < 8 else reply(request)
    stage.settings.append("env.max_concurrent=1")
    stage.run(saying=complaint)


def spoil_first_vm(stage: Stage, spoil: Callable[[bytes], bytes], complaint: str) -> None:
    """Spoil its screenshots once it has been clicked on."""
    first = threading.Lock()

    class Failing(FakeGuest):
        failing = False

        def answer(self, request):
            status, body = super().answer(request)
            if request.path == "/execute":
                self.failing = first.acquire(blocking=False)
            return status, spoil(body) if self.failing and request.path == "/screenshot" else body

    stage.emulator.guest = Failing
    stage.run(saying=complaint)


@fault("None", UNHARMED)
def _(stage: Stage) -> None:
    stage.run()


@fault("Model: 503s for 5 s", RETRIED)
def _(stage: Stage) -> None:
    def go_down() -> None:
        stage.vllm.outage = error(503, "busy")
        stage.later(5, lambda: setattr(stage.vllm, "outage", None))

    stage.mid_run(go_down)
    stage.run(saying="503: busy")


@fault("Model: 503s for good", f"exit 1, {RETRIED}")
def _(stage: Stage) -> None:
    stage.mid_run(lambda: setattr(stage.vllm, "outage", error(503, "engine is dead")))
    stage.settings.append("run.outage_timeout=2")
    stage.run(saying="engine is dead")
    stage.vllm.outage = None
    stage.run()


@fault("Model: never answers", RETRIED)
def _(stage: Stage) -> None:
    stage.settings.append("policy.timeout=1")
    spoil_replies(stage, stage.vllm.hang, "took more than 1 s")


@fault("Model: an HTML error page", RETRIED)
def _(stage: Stage) -> None:
    spoil_replies(stage, lambda: (502, "<html>Bad Gateway</html>"), "502: <html>")


@fault("Model: abort with status 200", RETRIED)
def _(stage: Stage) -> None:
    spoil_replies(stage, lambda: completion("Action: finished()", finish_reason="abort"), "abort")


@fault("Emulator server: down at the start", "exit 1; 0 of 0 won")
def _(stage: Stage) -> None:
    stage.stop_emulator()
    stage.run(saying=stage.emulator.url)


@fault("Emulator server: restarted", RETRIED)
def _(stage: Stage) -> None:
    def restart() -> None:
        stage.stop_emulator()
        stage.later(2, lambda: stage.start_emulator(int(stage.emulator.url.rpartition(":")[2])))

    stage.settings.append("env.max_concurrent=1")
    stage.mid_run(restart)  # before a click
    stage.run()


@fault("Emulator server: quota lowered", UNHARMED)
def _(stage: Stage) -> None:
    stage.mid_run(lambda: stage.emulator.limits.update({TOKEN: 1}), call=1)
    stage.run(saying="Running 1 VMs at once")


@fault("VM: dies mid-episode", RETRIED)
def _(stage: Stage) -> None:
    def drop(_: bytes) -> bytes:
        raise ConnectionError

    spoil_first_vm(stage, drop, "dropped /screenshot")


@fault("VM: cut-off screenshots", RETRIED)
def _(stage: Stage) -> None:
    spoil_first_vm(stage, lambda png: png[:-100], "not a whole PNG")


@fault("Grader: NaN on one task, always", RETRIED)
def _(stage: Stage) -> None:
    evaluator = {"func": "f", "python": "float('nan')"}
    stage.tasks["broken"] = {"instruction": "Do the broken one.", "evaluator": evaluator}
    reply, finished = stage.vllm.reply, completion("Action: finished()")
    stage.vllm.reply = lambda request: finished if "broken one" in str(request) else reply(request)
    stage.settings.append(f"osworld.python={fake_grader(stage.folder)}")
    stage.run(saying="gave nan")


@fault("Browser: killed", RETRIED)
def _(stage: Stage) -> None:
    browsers = ("chromium", "chromium-browser", "google-chrome")
    if not (importlib.util.find_spec("playwright") and any(map(shutil.which, browsers))):
        raise Missing("no Playwright, or no Chromium on PATH")

    def solve(request: dict) -> object:
        wanted = re.findall('Click on the "(.*)"', request["messages"][-1]["content"][0]["text"])
        return completion(f"click {wanted[0]}")

    def kill() -> None:
        for child in psutil.Process(stage.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if "chrom" in child.name().lower():
                    child.kill()

    stage.vllm.reply = solve
    stage.mid_run(kill, call=3)
    stage.config = f"""
run.dir = "run"
tasks.names = ["click-button"]
env.max_concurrent = 2
policy = {{ model = "fake-model", urls = ["{stage.vllm.url}"] }}
rollout.group_size = {EPISODES}
"""
    stage.run()


@fault("Store: MySQL restarted", UNHARMED)
def _(stage: Stage) -> None:
    if (program := find_server()) is None:
        raise Missing("no mysqld or mariadbd")
    mysql = stage.stack.enter_context(MysqlServer(program))
    stage.settings.append(f"store.url={mysql.new_url()}")
    stage.mid_run(lambda: (mysql.stop(), stage.later(3, mysql.start)))
    stage.run(saying="Waiting for the store")


@fault("Store: no file may grow", f"exit 1, {UNHARMED}")
def _(stage: Stage) -> None:
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        raise Missing("this system cannot limit another process's files")
    stage.settings += ["run.outage_timeout=2", "env.max_concurrent=1"]
    limit = (psutil.RLIMIT_FSIZE, (0, 0))
    stage.mid_run(lambda: psutil.Process(stage.process.pid).rlimit(*limit), call=8)
    stage.run(saying="dart.db")
    stage.run()


@fault("Store: a second run on the folder", f"exit 2, {UNHARMED}")
def _(stage: Stage) -> None:
    stage.mid_run(lambda: stage.run(saying="another dart is running"))
    stage.run()


@fault("Process: kill -9", f"exit -9, {UNHARMED}")
def _(stage: Stage) -> None:
    stage.mid_run(lambda: stage.process.kill())
    stage.run()
    stage.run(saying="Stopped the leftover VM")


@fault("Process: Ctrl-C during a boot", f"exit 130, 0 VMs held, {UNHARMED}")
def _(stage: Stage) -> None:
    stage.emulator.boot_seconds = 2
    with stage.start() as process:
        wait_for(lambda: stage.emulator.starts)
        process.send_signal(signal.SIGINT)
        stage.finish(process, saying="resumes")
    stage.notes.append(f"{stage.emulator.current[TOKEN]} VMs held")
    stage.emulator.boot_seconds = 0
    stage.run()


@fault("Process: Ctrl-C during a blocked call", f"exit 130, 0 VMs held, {UNHARMED}")
def _(stage: Stage) -> None:
    stage.mid_run(lambda: (stage.process.send_signal(signal.SIGINT), stage.vllm.hang()))
    stage.run(saying="resumes")
    stage.notes.append(f"{stage.emulator.current[TOKEN]} VMs held")
    stage.run()


@fault("Input: a task file nested 100 deep", f"exit 2, {UNHARMED}")
def _(stage: Stage) -> None:
    deep: list = []
    for _ in range(100):
        deep = [deep]
    stage.tasks["deep"] = stage.tasks["a"] | {"notes": deep}
    stage.run(saying="deep.json: is nested over the limit")
    del stage.tasks["deep"]
    stage.run()
