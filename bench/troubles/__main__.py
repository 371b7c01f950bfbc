"""Real runs, each with two troubles of the user's code, the machine or the terminal, and an audit.

The servers are stand-ins on loopback. A seed fixes the agent, the troubles and their moments. A
dart on PYTHONPATH is drilled in place of this checkout's. Needs Linux and the tests' packages.
Exits with 1 on any violation.

Usage: python -m bench.troubles [--runs N] [--first SEED] [--only WORD] [--jobs N]
"""

import argparse
import itertools
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from ._plan import plan_of
from ._run import Result, become_worker, run_seed
from ._stage import dart_variables
from ._troubles import TROUBLES


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m bench.troubles", description=__doc__.split("\n")[0])
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--only", default="", metavar="WORD", help="seeds with such a trouble")
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side")
    parser.add_argument("--deadline", type=float, default=120, help="seconds for each run")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="for runs with a violation")
    options = parser.parse_args()
    names = [trouble.name for trouble in TROUBLES]
    if not any(options.only in name for name in names):
        parser.error(f"no trouble has such a name. They are: {', '.join(names)}")
    if min(options.runs, options.jobs) < 1:
        parser.error("--runs and --jobs must be at least 1")
    return options


def choose_seeds(options: argparse.Namespace) -> list[int]:
    matching = (
        seed
        for seed in itertools.count(options.first)
        if any(options.only in name for name in plan_of(seed).names())
    )
    return list(itertools.islice(matching, options.runs))


def find_dart() -> Path:
    """Give the folder of the package that the runs will import."""
    script = "import importlib.util; print(importlib.util.find_spec('dart').origin)"
    command = [sys.executable, "-P", "-c", script]
    origin = subprocess.check_output(command, env=dart_variables(), text=True, timeout=60)
    return Path(origin.strip()).parent


def table_row(seed: int, result: Result) -> str:
    plan = plan_of(seed)
    troubles = [name + " (never struck)" * (name in result.never_struck) for name in plan.names()]
    cells = [
        seed,
        plan.kind + ", trains" * result.trained,
        ", ".join(troubles),
        ", ".join(map(str, result.exits)),
        result.scored,
        result.given_up,
        round(result.seconds),
        "; ".join(result.violations) or "none",
    ]
    return f"| {' | '.join(map(str, cells))} |"


def print_totals(results: list[Result], seconds: float) -> None:
    failed = sum(bool(result.violations) for result in results)
    scored = sum(result.scored for result in results)
    given_up = sum(result.given_up for result in results)
    missed = Counter(name for result in results for name in result.never_struck)
    print(f"\n{failed} of {len(results)} runs had a violation, in {seconds:.0f} s.")
    print(f"{scored} episodes were scored, and {given_up} were named as given up.")
    print(f"{missed.total()} of {2 * len(results)} troubles never struck.")
    for name, count in missed.most_common():
        print(f"  {name}: {count}")


def main() -> int:
    options = parse_options()
    seeds = choose_seeds(options)
    package = find_dart()
    can_train = (package / "testing").is_dir()
    print(f"Drilling {package}." + " It has no fake learner, so no run trains." * (not can_train))
    print("\n| Seed | Run | Troubles | Exits | Scored | Given up | Seconds | Violations |")
    print("|---|---|---|---|---|---|---|---|", flush=True)
    began = time.monotonic()
    run = partial(run_seed, deadline=options.deadline, can_train=can_train, keep=options.keep)
    results = []
    with ProcessPoolExecutor(options.jobs, initializer=become_worker) as workers:
        for seed, result in zip(seeds, workers.map(run, seeds), strict=True):
            print(table_row(seed, result), flush=True)
            results.append(result)
    print_totals(results, time.monotonic() - began)
    return int(any(result.violations for result in results))


if __name__ == "__main__":
    sys.exit(main())
