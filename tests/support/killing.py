"""A training run of the real command that is killed, audited and resumed, again and again."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from dart.testing import EmulatorServer, FakeVllm, completion
from support import audit
from support.osworld import INFEASIBLE, TOKEN, write_osworld
from support.runs import ROOT, write_config

KINDS = ("browser", "vms", "embedded", "lora", "full")
_PATIENCE = 300
_SCREENSHOT = [259] * 20  # as the tiny SmolVLM reads one of 1920x1080
_REPLIES = {
    "browser": ("click Click Me!", "scroll up"),
    "vms": ("Thought: no.\nAction: call_user()", "Thought: yes.\nAction: finished(content='')"),
}
_SETTINGS = """rollout.passes=5000 rollout.group_size=4 rollout.max_steps=1 env.max_concurrent=4
    policy.max_tokens=1 train.groups_per_update=2 train.device=cpu train.keep_checkpoints=2
    eval.episodes=2 eval.every=3"""


class PacedVllm(FakeVllm):
    """Right for half of all seeds, and slow enough that publishing can be caught."""

    def __init__(self, kind, model):
        super().__init__()
        self.adapters[str(model)] = "the base model"
        self._replies = _REPLIES.get(kind, ("type a", "type b"))
        self._prompt = [1, 2, 3, *(_SCREENSHOT if kind == "vms" else [])]
        self.reply = self._reply

    def answer(self, path, body):
        time.sleep(0.05)
        return super().answer(path, body)

    def _reply(self, request):
        choice = request["seed"] % 2
        status, body = completion(self._replies[choice], token_ids=[2 + choice, 1])
        return status, body | {"prompt_token_ids": self._prompt}


class Victim(ExitStack):
    """`preload` is the folder from `preloaded`. Problems gather in `problems`."""

    def __init__(self, kind, folder, preload, mysql=None):
        super().__init__()
        self.folder, self.run, self.problems = folder, folder / "run", []
        self.contents = audit.Contents()
        self._preload, self._mysql, self._database = preload, mysql, ""
        self.temporary = Path(self.enter_context(tempfile.TemporaryDirectory()))
        model = preload / ("vision" if kind == "vms" else "text")
        self.settings = [*_SETTINGS.split(), f"policy.model={model}"]
        self.server = self.enter_context(PacedVllm(kind, model))
        self.emulator = self.enter_context(
            EmulatorServer({TOKEN: 4}, boot_seconds=0.3, stop_seconds=0.1)
        )
        if kind == "vms":
            tasks = dict.fromkeys(["one", "two"], INFEASIBLE)
            write_osworld(folder, self.emulator, self.server, tasks)
        else:
            write_config(folder, None if kind == "embedded" else self.server)
        if kind == "browser":
            self.settings += ["env.kind=miniwob", "tasks.names=click-test", "env.max_concurrent=2"]
        elif kind != "vms":
            self.settings += ["env.options.seconds=0.1"]
        if kind == "full":
            self.settings += ["train.weights=full"]
        if mysql:
            self.settings += [f"store.url={(url := mysql.new_url())}"]
            self._database = url.rpartition("/")[2]

    def start(self, *settings, cold=False):
        """A cold start has the learner import torch for itself."""
        log = self.run / "logs" / "dart.jsonl"
        self._log_start = log.stat().st_size if log.exists() else 0
        self._started_at = time.time()
        paths = [*([] if cold else [self._preload]), ROOT, ROOT / "tests"]
        env = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "TMPDIR": str(self.temporary)}
        flags = [f"--set={setting}" for setting in (*self.settings, *settings)]
        with (self.folder / "output").open("wb") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dart", "run", "config.toml", *flags],
                cwd=self.folder,
                env=os.environ | env,
                stdout=output,
                stderr=output,
            )
        self.callback(self.process.wait)
        self.callback(self.process.kill)

    def logged(self, event):
        """Since the last start."""
        return [one for one in audit.read_log(self.run, self._log_start) if one["event"] == event]

    def is_saving(self):
        with suppress(FileNotFoundError):
            return (self.run / "checkpoints" / ".partial").stat().st_mtime > self._started_at
        return False

    def wait_for(self, condition, interval=0.02):
        give_up = time.monotonic() + _PATIENCE
        while not condition():
            if (self.process.poll() is not None and not condition()) or time.monotonic() > give_up:
                raise RuntimeError(f"the run in {self.folder} got no further: {self.output()}")
            time.sleep(interval)

    def output(self):
        return (self.folder / "output").read_text()

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def kill(self, family=()):
        """Gives the phase that the kill landed in, as told by what it left."""
        self.process.kill()
        if self.process.wait() != -9:
            self.problems.append(f"stopped: it ended before the kill: {self.output()}")
        self.audit(family, finished=False)
        return self._phase()

    def finish(self):
        """Resume for one more version, and end in order."""
        self.start(f"train.max_updates={(wanted := self.contents.newest + 1)}")
        self.wait_for(lambda: self.process.poll() is not None, interval=0.1)
        code = self.process.returncode
        self.audit(finished=True)
        if (code, self.contents.newest) != (0, wanted):
            self.problems.append(f"stopped: the resume gave {code}: {self.output()}")
        if self.emulator.vms or self.emulator.current[TOKEN]:
            self.problems.append(f"vm: {self.emulator.current[TOKEN]} are left")

    def audit(self, family=(), *, finished, patience=20):
        give_up = time.monotonic() + patience
        while (alive := self._alive(family)) and time.monotonic() < give_up:
            time.sleep(0.1)
        for process in alive:
            self.problems.append(f"survivor: {process}")
            with suppress(psutil.NoSuchProcess):
                process.kill()
        before = self.contents
        self.contents = audit.read_contents(self.run, self._mysql, self._database)
        self.problems += audit.store_problems(self.run, before, self.contents)
        self.problems += audit.file_problems(self.run, self.temporary, finished=finished)
        self.problems += [f"fault: {one['error']['message']}" for one in self.logged("fault")]

    def _alive(self, family):
        alive = set(audit.processes_in(self.folder))
        for process in family:
            with suppress(psutil.NoSuchProcess):
                if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    alive.add(process)
        return alive

    def _phase(self):
        newest, published = self.contents.newest, self.logged("published")
        folders = self.run.glob("checkpoints/v*")
        fresh = [int(one.name[1:]) for one in folders if one.stat().st_mtime > self._started_at]
        if not self.logged("run"):
            return "importing, or opening the store"
        if self.is_saving():
            return "saving a checkpoint"
        if newest + 1 in fresh:
            return "saved, and not yet committed"
        if newest in fresh and newest not in [one["version"] for one in published]:
            return "publishing"
        if not self.logged("scored"):
            return "starting its parts"
        if not fresh:
            return "playing, before the first update of this start"
        return "playing and updating" if self.contents.ready >= 2 else "playing, between updates"
