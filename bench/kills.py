"""kill -9 real training runs at seeded random moments, and audit what each kill leaves.

Each kind of run goes on SQLite and on MySQL: a small game trained with LoRA, with full weights and
behind the embedded server; MiniWoB++ in Chromium; and VMs of the stand-in emulator server. The
learner is the real one, on a tiny random model. Saves and publishing are brief, so a share of the
kills waits for one to begin. Most learners are forked with torch already imported.

Needs Linux, and the tests' dependencies. Exits with 1 if a check fails.

Usage: python bench/kills.py [--kills N] [--seed N] [--kinds ...] [--stores ...]
"""

import argparse
import itertools
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.killing import KINDS, Victim
from support.mysql import MysqlServer, find_server
from support.preloaded import preloaded

MOMENTS = {  # its share of the kills, and the longest delay after it in seconds
    "launch": (10, 2.0),
    "run": (10, 1.5),
    "published": (35, 1.5),
    "saving": (25, 0.05),
    "update": (20, 0.06),
}


def kill_once(victim: Victim, rng: random.Random, *, cold: bool) -> tuple[str, set[str]]:
    """The phase that it landed in, and the names of the processes that had to die with it."""
    [moment] = rng.choices(list(MOMENTS), [share for share, _ in MOMENTS.values()])
    victim.start(cold=cold)
    if moment not in ("launch", "run"):
        victim.wait_for(lambda: victim.logged("published"), interval=0.1)
    elif moment == "run":
        victim.wait_for(lambda: victim.logged("run"))
    family, names = victim.family(), set()
    for process in family:
        with suppress(psutil.NoSuchProcess):
            names.add(process.name())
    if moment == "saving":
        victim.wait_for(victim.is_saving, interval=0.002)
    elif moment == "update":
        so_far = len(victim.logged("update"))
        victim.wait_for(lambda: len(victim.logged("update")) > so_far)
    time.sleep(rng.uniform(0, MOMENTS[moment][1]))
    return victim.kill(family), names


def try_run(
    kind: str, mysql: MysqlServer | None, kills: int, preload: Path, options: argparse.Namespace
) -> tuple[str, Counter[str], list[str]]:
    name, phases = f"{kind} on {'MySQL' if mysql else 'SQLite'}", Counter[str]()
    rng, browsers, vms = random.Random(f"{options.seed} {name}"), 0, 0
    with (
        tempfile.TemporaryDirectory() as folder,
        Victim(kind, Path(folder), preload, mysql) as victim,
    ):
        cold_starts = rng.sample(range(kills), round(kills * options.cold))
        try:
            for number in range(kills):
                phase, names = kill_once(victim, rng, cold=number in cold_starts)
                phases[phase] += 1
                browsers += any("chrom" in one for one in names)
                vms += victim.emulator.current.total()
                state = "; ".join([f"version {victim.contents.newest}", *victim.problems[-3:]])
                print(f"{name}, kill {number + 1}: {phase}; {state}", file=sys.stderr)
            victim.finish()
        except RuntimeError as error:
            victim.problems.append(f"stopped: {error}")
    found, problems = victim.contents, [f"{name}: {one}" for one in dict.fromkeys(victim.problems)]
    cells = [name, phases.total(), len(found.episodes), found.newest, browsers, vms, len(problems)]
    return f"| {' | '.join(map(str, cells))} |", phases, problems


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--stores", nargs="+", choices=(both := ["sqlite", "mysql"]), default=both)
    parser.add_argument("--cold", type=float, default=0.1, help="share of starts that import torch")
    parser.add_argument("--at-once", type=int, default=5, help="runs side by side")
    options, began = parser.parse_args(), time.monotonic()
    with ExitStack() as stack:
        stores: list[MysqlServer | None] = [None] if "sqlite" in options.stores else []
        if "mysql" in options.stores:
            program = find_server() or parser.error("no mysqld; give --stores sqlite")
            stores.append(stack.enter_context(MysqlServer(program)))
        preload = stack.enter_context(preloaded())
        runs = list(itertools.product(options.kinds, stores))
        threads = stack.enter_context(ThreadPoolExecutor(options.at_once))
        shares = Counter(number % len(runs) for number in range(options.kills))
        jobs = [threads.submit(try_run, *runs[n], shares[n], preload, options) for n in shares]
        rows, phases, problems = zip(*(job.result() for job in jobs), strict=True)
    print("| Run | Kills | Scored | Versions | Browsers killed | VMs at the kills | Problems |")
    print("|---|---|---|---|---|---|---|", *rows, sep="\n")
    print("\n| The kill landed while | Kills |\n|---|---|")
    for phase, count in sum(phases, Counter()).most_common():
        print(f"| {phase} | {count} |")
    print(f"\n{time.monotonic() - began:.0f} s", *itertools.chain(*problems), sep="\n")
    return any(problems)


if __name__ == "__main__":
    sys.exit(main())
