"""Runs a config once for each seed, and measures its gain, time, memory and overlap.

Usage: python bench/learning.py CONFIG [--seeds 0 1 2] [--out FOLDER] [--set key=value]...
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

HEADER = (
    "| Seed | Before | After | Points | Episodes | Updates | Minutes | GiB | Overlap | Staleness |"
)
DART = [sys.executable, "-m", "dart"]


def memory_of_tree(root: psutil.Process) -> int:
    """Proportional set size, which counts shared pages once."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def measure(config: Path, folder: Path, overrides: list[str]) -> str:
    if folder.exists():
        sys.exit(f"{folder} exists, and a resumed run is no measure. Choose another --out.")
    settings = [f"--set={setting}" for setting in [f"run.dir={folder}", *overrides]]
    started, peak = time.monotonic(), 0
    with psutil.Popen([*DART, "run", str(config), *settings], stdout=sys.stderr) as run:
        while run.poll() is None:
            peak = max(peak, memory_of_tree(run))
            time.sleep(2)
    minutes = (time.monotonic() - started) / 60
    if run.returncode:
        sys.exit(f"The run in {folder} exited with code {run.returncode}.")
    status = json.loads(subprocess.check_output([*DART, "status", folder, "--json", "--timeline"]))
    before, after, timeline = status["evals"][0], status["evals"][-1], status["timeline"]
    change = status["change"] or dict.fromkeys(["difference", "low", "high"], math.nan)
    gain, low, high = (f"{100 * change[key]:+.0f}" for key in ("difference", "low", "high"))
    return (
        f"{before['success_rate']:.0%} | {after['success_rate']:.0%} | {gain} ({low} to {high}) | "
        f"{after['n']} | "
        f"{after['version']} | {minutes:.1f} | {peak / 2**30:.1f} | "
        f"{timeline['overlap_seconds'] / timeline['training_seconds']:.0%} | "
        f"{timeline['max_staleness']}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, help="where to keep the runs")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="dart-bench-"))).absolute()
    rows = []
    for seed in arguments.seeds:
        overrides = [f"run.seed={seed}", *arguments.set]
        rows.append(f"| {seed} | {measure(arguments.config, out / f'seed-{seed}', overrides)} |")
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
