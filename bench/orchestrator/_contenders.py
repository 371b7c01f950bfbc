"""Runs one contender, and watches the CPU time and memory of all its processes."""

import json
import os
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from ._workload import INSTRUCTION, STEPS, WINDOW, Servers

ROOT = Path(__file__).parents[2]


@dataclass
class Cost:
    began: float = field(default_factory=time.time)
    steps: int = 0
    cpu_seconds: float = 0
    peak_mib: float = 0
    episode_seconds: float = 0
    """From dart alone, as is the lag."""
    lag_p99_ms: float | None = None


def run(
    contender: str, servers: Servers, episodes: int, concurrent: int, checkout: Path = ROOT
) -> Cost:
    """Start-up is left out of the CPU time. dart is taken from `checkout`."""
    if contender != "dart":
        module = f"bench.orchestrator._{contender}"
        cost, lines = _watch(["-m", module, episodes, concurrent], "ready", asdict(servers))
        cost.steps = next(int(line) for line in lines if line.strip().isdigit())
        return cost
    with tempfile.TemporaryDirectory() as name:
        config = _write_config(folder := Path(name), servers, episodes, concurrent)
        secrets = {"BENCH_TOKEN": servers.token, "BENCH_KEY": servers.api_key}
        cost, _ = _watch(["-m", "dart", "run", config], "Starting", None, secrets, checkout)
        with closing(sqlite3.connect(folder / "run" / "dart.db")) as db:
            query = "SELECT COUNT(*), SUM(length), AVG(ended_at - started_at) FROM dart_episodes"
            attempts, cost.steps, cost.episode_seconds = db.execute(query).fetchone()
        if attempts != episodes:
            sys.exit(f"{attempts - episodes} attempts faulted, which would spoil the figures.")
        ended = (folder / "run" / "logs" / "dart.jsonl").read_text().splitlines()[-1]
        cost.lag_p99_ms = json.loads(ended)["loop_lag_p99_ms"]
    return cost


def _write_config(folder: Path, servers: Servers, episodes: int, concurrent: int) -> Path:
    (folder / "tasks" / "os").mkdir(parents=True)
    task = {"id": "bench", "instruction": INSTRUCTION, "evaluator": {"func": "infeasible"}}
    (folder / "tasks" / "os" / "bench.json").write_text(json.dumps(task))
    size = 1 if episodes % 8 else 8
    (folder / "config.toml").write_text(f"""
        run.dir = "run"
        tasks = {{ names = ["os/bench"], root = "tasks" }}
        agent = {{ kind = "uitars", max_images = {WINDOW} }}
        rollout = {{ group_size = {size}, passes = {episodes // size}, max_steps = {STEPS} }}
        [env]
        kind = "osworld"
        urls = [{json.dumps(servers.emulator)}]
        token = "${{BENCH_TOKEN}}"
        max_concurrent = {concurrent}
        max_starting = {min(concurrent, 32)}
        settle_after_reset = 0
        settle_after_action = 0
        [policy]
        model = {json.dumps(servers.model)}
        urls = [{json.dumps(servers.model_url)}]
        api_key = "${{BENCH_KEY}}"
        max_concurrent = {concurrent}
    """)
    return folder / "config.toml"


def _watch(
    arguments: list, ready: str, stdin: object, env=None, checkout=ROOT
) -> tuple[Cost, list[str]]:
    cost, cpu, lines, at_start = Cost(), {}, [], None
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=checkout,
        env=os.environ | {"PYTHONPATH": str(checkout)} | (env or {}),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    top, over = psutil.Process(child.pid), threading.Event()

    def look() -> None:
        """A process that ends between looks is counted a little short."""
        memory = 0
        with suppress(psutil.Error):
            for process in [top, *top.children(recursive=True)]:
                with suppress(psutil.Error):
                    cpu[process.pid] = sum(process.cpu_times()[:2])
                    memory += process.memory_full_info().pss
        cost.peak_mib = max(cost.peak_mib, memory / 2**20)

    def keep_looking() -> None:
        while not over.wait(1):
            look()

    (watcher := threading.Thread(target=keep_looking)).start()
    try:
        child.stdin.write(json.dumps(stdin))
        child.stdin.close()
        for line in child.stdout:
            lines.append(line)
            if at_start is None and ready in line:
                look()
                at_start = sum(cpu.values())
            elif line == "done\n":
                look()
        os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)  # so that its total can be read
        look()
    finally:
        over.set()
        watcher.join()
        child.terminate()
    if child.wait():
        sys.exit(f"{' '.join(map(str, arguments))} failed:\n{''.join(lines[-20:])}")
    cost.cpu_seconds = sum(cpu.values()) - at_start
    return cost, lines
