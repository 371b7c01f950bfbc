"""What the start of one desktop episode costs, for each application.

Usage: python -m bench.environments.starts

CPU is that of all its processes up to the first screenshot. Memory is their proportional set size
at that moment, and the files in the sandbox.
"""

import tempfile
import time

import anyio
import psutil

import dart
from dart.cli._presets import presets
from dart.envs import create_provider


async def measure(folder: str) -> None:
    provider = create_provider(dart.load_config(presets()["desktop"], [f"run.dir={folder}"]))
    print("| Task | CPU seconds | Seconds | MiB |\n|---|---|---|---|")
    for task in {task.domain: task for task in provider.tasks()}.values():
        began = time.monotonic()
        own = time.process_time()
        async with provider.open(task, 0) as episode:
            await episode.observe()
            seconds = time.monotonic() - began
            family = psutil.Process().children(recursive=True)
            cpu = time.process_time() - own + sum(sum(one.cpu_times()[:4]) for one in family)
            mib = sum(one.memory_full_info().pss for one in family) / 2**20
            mib += int(await episode.run_shell("du -scm /home/user /tmp | tail -1 | cut -f1"))
        print(f"| {task.id} | {cpu:.1f} | {seconds:.1f} | {mib:.0f} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as scratch:
        anyio.run(measure, scratch)
