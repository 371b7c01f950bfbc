"""Runs `dart init grounding` and `dart run` for each seed, and checks that the model looks.

The last checkpoint plays the held-out episodes twice more: on pages that are loaded anew, and with
shuffled screenshots. The best fixed point is chosen with hindsight, on those same episodes.

Usage: python -m bench.grounding [--seeds 0 1] [--out FOLDER] [--set key=value]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import anyio
import psutil

import dart
from bench.grounding.blind import best_fixed_point

DART = [sys.executable, "-m", "dart"]
HEADER = (
    "| Seed | Before | Warmed up | After RL | Points from RL | Pages loaded anew | Shuffled "
    "| Episodes | Minutes | CPU minutes |"
)


def flags(settings: list[str]) -> list[str]:
    return [f"--set={setting}" for setting in settings]


def train(folder: Path, settings: list[str]) -> tuple[float, float]:
    """Give the minutes of a whole run, and the CPU minutes of all its processes."""
    folder.mkdir(parents=True)  # it must be new, since a resumed run is no measure
    subprocess.run([*DART, "init", "grounding"], cwd=folder, stdout=sys.stderr, check=True)
    began = time.monotonic()
    seconds: dict[psutil.Process, float] = {}  # sampled, since nobody waits for Chromium's children
    command = [*DART, "run", "config.toml", *flags(settings)]
    with psutil.Popen(command, cwd=folder, stdout=sys.stderr) as run:
        while run.poll() is None:
            with suppress(psutil.Error):
                for process in [run, *run.children(recursive=True)]:
                    times = process.cpu_times()
                    seconds[process] = times.user + times.system
            time.sleep(2)
    if run.returncode:
        sys.exit(f"The run in {folder} exited with code {run.returncode}.")
    return (time.monotonic() - began) / 60, sum(seconds.values()) / 60


def ask(*arguments: object) -> Any:
    """Give the JSON that a command of dart's prints."""
    return json.loads(subprocess.check_output([*DART, *map(str, arguments), "--json"]))


def measure(folder: Path, settings: list[str]) -> str:
    """Return the table's row for one seed."""
    minutes, cpu_minutes = train(folder, settings)
    status = ask("status", folder / "runs" / "grounding")
    before, warmed_up, *_, after = status["evals"]
    change = status["rl_change"]
    gain, low, high = (f"{100 * change[key]:+.0f}" for key in ("difference", "low", "high"))
    controls = [
        ask("eval", folder / "config.toml", *flags([*settings, control]))["results"][0]["scored"]
        for control in ("env.reload=true", "env.kind=bench.grounding.blind:Shuffled")
    ]
    cells = [
        *(f"{one['success_rate']:.1%}" for one in (before, warmed_up, after)),
        f"{gain} ({low} to {high})",
        *(f"{one['success_rate']:.1%}" for one in controls),
        f"{after['n']}",
        f"{minutes:.1f}",
        f"{cpu_minutes:.1f}",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="dart-bench-"))).absolute()
    rows = []
    for seed in arguments.seeds:
        folder = out / f"seed-{seed}"
        rows.append(f"| {seed} | {measure(folder, [f'run.seed={seed}', *arguments.set])} |")
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", *rows, sep="\n")
    config = dart.load_config(folder / "config.toml", arguments.set)
    (x, y), share = anyio.run(best_fixed_point, config)
    print(f"\nAlways clicking {x},{y} wins {share:.1%}.")


if __name__ == "__main__":
    main()
