"""Plays many episodes through the real run, and measures what grows with their number.

The environment, the model server and the learner are stand-ins that cost almost nothing. Those of
`dart.testing` keep every request and group, which would count as growth of dart's own memory.

Usage: python bench/scale.py FOLDER [--episodes N] [--no-threads] [--commands-only] [--set K=V]
"""

import argparse
import json
import os
import random
import resource
import statistics
import struct
import subprocess
import sys
import time
import zlib
from contextlib import asynccontextmanager
from pathlib import Path

import anyio
import httpx
import psutil
from msgspec.structs import replace

from dart import load_config
from dart._support.images import plain_png
from dart._support.runtime import RUNTIME, Runtime
from dart.app import Observer, run_observed
from dart.envs import EnvProvider
from dart.learn._requests import Load, Update, Updated
from dart.records import Observation

TASKS, GROUP = 100, 8
FAULT_SHARE = 0.01
CONFIG = f"""
run.dir = "run"
tasks.names = {json.dumps([f"task-{number}" for number in range(TASKS)])}
env.kind = "scale:Game"
env.observe = "screenshot"
env.max_concurrent = 32
policy.model = "stand-in"
policy.urls = ["http://127.0.0.1:1"]
rollout.group_size = {GROUP}
rollout.max_steps = 2
rollout.passes = 1000000
train.max_staleness = 8
data.pool = true
data.dynamic_steps = true
"""
# The real command, but for the stand-ins. It stops dead once it has scored one more episode.
RESUME = """
import os, sys, scale
from dart.cli import main
from dart.rollout import Scheduler
scale.RUNTIME.set(scale.StandIns())
Scheduler._count = lambda *_: os._exit(0)
main(sys.argv[1:])
sys.exit("it scored nothing")
"""


class Game(EnvProvider):
    """Won by typing "a", but for a tenth of the tasks, which are never won."""

    rng, screen = random.Random(0), plain_png(16, 9)

    def tasks(self):
        tagged = (replace(task, tags=(f"kind-{task.id[-1]}",)) for task in super().tasks())
        return [replace(task, varies=True) for task in tagged]

    @asynccontextmanager
    async def open(self, task, seed):
        if self.rng.random() < FAULT_SHARE:
            raise ConnectionResetError("a planted fault")
        yield Round(task, self._screenshot(), self.config.env.options.get("components", False))

    def _screenshot(self):
        """With `env.options.screenshot_kib`, each is new and of that size."""
        if not (size := int(self.config.env.options.get("screenshot_kib", 0)) * 1024):
            return self.screen
        chunk = b"paDd" + os.urandom(size)
        padding = struct.pack(">I", size) + chunk + struct.pack(">I", zlib.crc32(chunk))
        return self.screen[:-12] + padding + self.screen[-12:]


class Round:
    def __init__(self, task, screenshot, has_components):
        self._task, self._screenshot, self._typed = task, screenshot, None
        self._has_components = has_components

    async def observe(self):
        return Observation("Type a.", screenshot=self._screenshot)

    async def act(self, action):
        self._typed = action.text
        return True

    async def score(self, ending):
        won = float(self._typed == "a" and not self._task.id.endswith("0"))
        if not self._has_components:
            return won
        style = Game.rng.random()  # so that no two episodes have the same reward
        return {"reward": won + style / 10, "correct": won, "style": style}


class StandIns(Runtime):
    """The store, its threads and the disk are real. It is its own HTTP client and learner."""

    @asynccontextmanager
    async def _itself(self):
        yield self

    network = learner = _itself

    async def request(self, method, url, *, content, headers):
        body = json.loads(b"".join([piece async for piece in content])) if content else {}
        choice = {
            "message": {"content": "type a" if body.get("seed", 0) % 2 else "type b"},
            "finish_reason": "stop",
            "token_ids": [7, 8],
            "logprobs": {"content": [{"token": "", "logprob": -0.5}] * 2},
        }
        return httpx.Response(200, json={"choices": [choice], "prompt_token_ids": [999] * 300})

    async def call(self, request, reply, *, timeout):
        if isinstance(request, Load):
            return []
        if not isinstance(request, Update):
            return True
        folder = Path(request.checkpoint)
        await self.on_disk(lambda: folder.mkdir(parents=True, exist_ok=True))
        return Updated(f"{request.version:012x}", {"loss": 0.0})


class Threadless(StandIns):
    """For a busy machine, where changing threads costs more than the work itself."""

    async def on_disk(self, work):
        return work()

    async def in_database(self, work, turn):
        await anyio.lowlevel.checkpoint()
        return work()


class Meter(Observer):
    """Prints a row for each tenth of the episodes."""

    def __init__(self, folder):
        self._folder, self._progress = folder, None

    def watch(self, progress):
        self._progress = progress

    def tell(self, message, *, warning=False):
        print(message, file=sys.stderr)

    async def measure(self, episodes):
        print("| Episodes | CPU ms each | Memory MiB | Open files | Threads | Folder MiB |")
        print("|---|---|---|---|---|---|")
        process, before, spent = psutil.Process(), 0, None
        for tenth in range(1, 11):
            files = scored = 0
            while scored < episodes * tenth / 10:
                await anyio.sleep(0.1)
                if self._progress:
                    spent = spent or time.process_time()
                    scored = self._progress().episodes.scored
                files = max(files, process.num_fds())
            each = (time.process_time() - spent) / max(scored - before, 1) * 1000
            memory, threads = process.memory_info().rss / 2**20, process.num_threads()
            row = f"| {scored} | {each:.2f} | {memory:.1f} | {files} | {threads} |"
            print(f"{row} {self._disk_mib():.1f} |", flush=True)
            before, spent = scored, time.process_time()

    def _disk_mib(self):
        du = subprocess.run(["du", "-sk", self._folder], capture_output=True, text=True)
        return int(du.stdout.split()[0]) / 1024


async def play(config, episodes, runtime):
    RUNTIME.set(runtime)
    meter = Meter(config.run.dir)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run_observed, config, meter)
        await meter.measure(episodes)
        tasks.cancel_scope.cancel()


def keep_playing(folder, *settings):
    """Resume the run in `folder`, and go on until the process is ended."""
    config = load_config(Path(folder) / "config.toml", settings)
    RUNTIME.set(StandIns())
    anyio.run(run_observed, config, Observer(), backend_options={"use_uvloop": True})


def time_command(name, repeats, *arguments):
    """The median, from the start of Python."""
    paths = [str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH", "")]
    env, walls, cpus = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}, [], []
    for _ in range(repeats):
        began, spent = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, *map(str, arguments)]
        subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL, timeout=120)
        walls.append(time.monotonic() - began)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - spent)
    print(f"| {name} | {statistics.median(walls):.2f} | {statistics.median(cpus):.2f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--commands-only", action="store_true", help="on a folder that it made")
    parser.add_argument("--no-threads", action="store_true", help=Threadless.__doc__)
    parser.add_argument("--repeats", type=int, default=5, help="of each command; 0 for none")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    file = arguments.folder / "config.toml"
    if not arguments.commands_only:
        if file.exists():
            sys.exit(f"{file} exists, and a resumed run is no measure. Choose another folder.")
        arguments.folder.mkdir(parents=True, exist_ok=True)
        file.write_text(CONFIG)
        config = load_config(file, arguments.set)
        runtime = Threadless() if arguments.no_threads else StandIns()
        anyio.run(play, config, arguments.episodes, runtime, backend_options={"use_uvloop": True})
    if not (repeats := arguments.repeats):
        return
    print("\n| Command | Seconds | CPU seconds |\n|---|---|---|")
    time_command("`dart --version`", repeats, "-m", "dart", "--version")
    time_command("`dart status`", repeats, "-m", "dart", "status", arguments.folder / "run")
    settings = [f"--set={setting}" for setting in arguments.set]
    time_command(
        "`dart run`, to its first episode's end", repeats, "-c", RESUME, "run", file, *settings
    )


if __name__ == "__main__":
    main()
