"""`python -m dart.sim`: tries many fault seeds, or replays one."""

import argparse
import gc
import sys
from collections import Counter

from dart.sim._seeds import random_scenario
from dart.sim._simulation import simulate


def main() -> int:
    """Run the seeds that the command line names, and give the exit code."""
    parser = argparse.ArgumentParser(prog="python -m dart.sim", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100, help="how many to try")
    parser.add_argument("--first", type=int, default=0, help="the seed to begin with")
    parser.add_argument("--replay", type=int, metavar="SEED", help="tell all that one seed does")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    replaying = options.replay is not None
    if replaying:
        seeds = range(options.replay, options.replay + 1)
    gc.freeze()  # collecting the imported libraries again and again would double the time
    gc.set_threshold(20_000)
    failed = 0
    totals = Counter[str]()
    mishaps = Counter[str]()
    for seed in seeds:
        verdict = simulate(random_scenario(seed), print if replaying else None)
        for violation in verdict.violations:
            print(f"Seed {seed} breaks '{violation.invariant}': {violation.detail}", flush=True)
        if verdict.violations:
            failed += 1
        mishaps.update(verdict.mishaps)
        totals.update(starts=verdict.lives, scored=len(verdict.rewards), faults=verdict.faults)
        totals.update(seconds=round(verdict.seconds))
    print("Injected:", ", ".join(f"{n} {name}" for name, n in sorted(mishaps.items())) or "nothing")
    print(
        f"{len(seeds) - failed} of {len(seeds)} seeds pass: {totals['scored']} scored episodes, "
        f"{totals['faults']} faults and {totals['starts']} starts "
        f"in {totals['seconds'] / 3600:.1f} simulated hours."
    )
    if failed and not replaying:
        print("To see one: python -m dart.sim --replay SEED")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
