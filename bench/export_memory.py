"""Measure the peak memory of `dart export`, in each format, on a run with long prompts.

    python bench/export_memory.py FOLDER [--episodes 12 48]

The run is made up: each episode has 30 steps, and each prompt 14,000 tokens and five screenshots.
"""

import argparse
import os
import random
import subprocess
import sys
from pathlib import Path

import anyio

import dart
from dart._support.images import plain_png
from dart.records import Episode, Group, Message, Step, Task
from dart.store import open_for_run

CONFIG = 'run.dir = "run"\ntasks.names = ["t"]\npolicy.model = "m"'
STEPS = 30
PROMPT_TOKENS = 14_000
SCREENSHOT_BYTES = 100 * 1024
COMMANDS = [
    "status",
    "export --format jsonl",
    "export --format jsonl --successes",
    "export --format dart-gui",
    "export --format parquet",
    "export --format parquet --successes",
]


async def write_run(folder: Path, episodes: int) -> None:
    rng = random.Random(0)
    group = Group(id="g", split="train", task_id="t", seed=0, size=episodes)
    async with open_for_run(dart.load_config(folder / "config.toml")) as (store, _):
        await store.set_tasks([Task("t")])
        await store.add_groups([group])
        for member in range(episodes):
            images = []
            steps = []
            for _ in range(STEPS):
                png = plain_png(16, 9, 0)
                padded = png[:-12] + rng.randbytes(SCREENSHOT_BYTES) + png[-12:]
                images.append(store.folder.save_image(padded))
                step = Step(
                    reply="wait()",
                    policy_version=0,
                    token_ids=[1] * 100,
                    logprobs=[-1.0] * 100,
                    prompt_token_ids=rng.choices(range(150_000), k=PROMPT_TOKENS),
                    finish_reason="stop",
                    started_at=0,
                    ended_at=0,
                    prompt=[Message("user", ("word " * 1000, *images[-5:]))],
                    screenshot=images[-1],
                )
                steps.append(step)
            episode = Episode(
                id=f"{member:012}",
                task_id="t",
                split="train",
                group_id="g",
                member=member,
                seed=0,
                started_at=member,
                outcome="scored",
                reward=1,
                steps=steps,
            )
            await store.save_episode(episode)


def peak_mib(command: str, folder: Path) -> float:
    """The most resident memory of the command's process, as Linux counts it."""
    name, *flags = command.split()
    if flags:
        flags += ["--out", str(folder / "".join(flags).strip("-"))]
    # A child's own `ru_maxrss` would begin at this process's.
    program = (
        "import sys; from dart.cli import main; assert main(sys.argv[1:]) == 0; "
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    arguments = [sys.executable, "-c", program, name, os.fspath(folder / "run"), *flags]
    printed = subprocess.run(arguments, check=True, capture_output=True).stdout
    return int(printed.split()[-1]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--episodes", type=int, nargs="+", default=[12, 48])
    arguments = parser.parse_args()
    folders = [arguments.folder / str(count) for count in arguments.episodes]
    for folder, count in zip(folders, arguments.episodes, strict=True):
        if not folder.exists():
            folder.mkdir(parents=True)
            (folder / "config.toml").write_text(CONFIG)
            anyio.run(write_run, folder, count)
    print(f"{'MiB, by episodes':<40}" + "".join(f"{count:>6}" for count in arguments.episodes))
    for command in COMMANDS:
        print(f"{command:<40}" + "".join(f"{peak_mib(command, one):>6.0f}" for one in folders))


if __name__ == "__main__":
    main()
