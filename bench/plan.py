"""Compares `dart plan` with real `dart run`s against loopback servers, for three bottlenecks.

Each is predicted twice: from stated times, and from those measured in one run of another layout.
    python bench/plan.py
"""

import json
import random
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from dart.testing import (  # noqa: E402
    MODEL,
    EmulatorServer,
    FakeVllm,
    completion,
)

BOOT, GENERATE, STEPS, SEATS, SPREAD, SECONDS = 6.0, 1.8, 4, 3, 0.3, 400
STATED = {"boot": BOOT, "generate": GENERATE, "steps": [STEPS] * 2}
STATED |= {"server_calls": SEATS, "spread": SPREAD}
STATED |= dict.fromkeys(["setup", "act", "score", "stop"], 0)
LAYOUTS = {  # VMs, boots at once, model servers
    "VMs": (4, 4, 2),
    "model servers": (12, 12, 1),
    "boots": (10, 2, 2),
    "earlier": (8, 8, 1),
}


def pause(median: float) -> None:
    time.sleep(median * random.lognormvariate(0, SPREAD))


class SlowEmulator(EmulatorServer):
    def start(self, token):
        pause(BOOT)
        return super().start(token)


def slow_model() -> FakeVllm:
    server, seats = FakeVllm(), threading.Semaphore(SEATS)

    def reply(request):
        with seats:
            pause(GENERATE)
        server.requests.clear()
        return completion("click 1,1")

    server.reply = reply
    return server


def dart(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "dart", *map(str, arguments)]


def real_run(folder: Path, vms: int, starting: int, servers: int) -> float:
    """Episodes per hour, once the first round of VMs is over."""
    (folder / "tasks" / "os").mkdir(parents=True)
    task = {"id": "t", "instruction": "Wait.", "evaluator": {"func": "infeasible"}}
    (folder / "tasks" / "os" / "t.json").write_text(json.dumps(task))
    with ExitStack() as stack:
        emulator = stack.enter_context(SlowEmulator({"bench": vms}))
        urls = [stack.enter_context(slow_model()).url for _ in range(servers)]
        (folder / "config.toml").write_text(f"""
            run.dir = "run"
            tasks = {{ names = ["os/t"], root = "tasks" }}
            policy = {{ model = "{MODEL}", urls = {json.dumps(urls)} }}
            rollout = {{ max_steps = {STEPS}, passes = 100000 }}
            [env]
            kind = "osworld"
            urls = ["{emulator.url}"]
            token = "bench"
            max_concurrent = {vms}
            max_starting = {starting}
            settle_after_reset = 0
            settle_after_action = 0
        """)
        with subprocess.Popen(
            dart("run", folder / "config.toml"),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as run:
            time.sleep(SECONDS)
            run.terminate()
    with closing(sqlite3.connect(folder / "run" / "dart.db")) as db:
        query = "SELECT ended_at FROM dart_episodes WHERE outcome = 'scored' ORDER BY 1"
        ends = [end for (end,) in db.execute(query)][vms:]
    return (len(ends) - 1) / (ends[-1] - ends[0]) * 3600


def predicted(folder: Path, *flags: object) -> dict:
    output = subprocess.check_output(dart("plan", folder / "config.toml", "--json", *flags))
    return json.loads(output)["layouts"][0]


def main() -> None:
    stated = [part for key, value in STATED.items() for part in ("--set", f"plan.{key}={value}")]
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as threads:
        home = Path(name)
        runs = {key: threads.submit(real_run, home / key, *one) for key, one in LAYOUTS.items()}
        rates = {key: run.result() for key, run in runs.items()}
        print(f"{'bottleneck':<15}{'real/h':>7}  {'from stated times':<32}from the earlier run")
        for key in list(LAYOUTS)[:-1]:
            cells = [
                f"{one['episodes_per_hour']:.0f} ({one['episodes_per_hour'] / rates[key] - 1:+.1%})"
                f", {one['bottleneck']}"
                for flags in (stated, ["--from", home / "earlier" / "run"])
                for one in [predicted(home / key, *flags)]
            ]
            print(f"{key:<15}{rates[key]:>7.0f}  {cells[0]:<32}{cells[1]}", flush=True)


if __name__ == "__main__":
    main()
