"""Whether `dart plan` advises the split of four H100s that is fastest in another simulation.

Usage: python bench/splits.py [--shares 0.15 0.3 0.45] [--vms 20 64] [--effort 2]

The advice comes from the plan's own short simulations. The table's figures come from longer ones
with another seed. All times in them are estimates for the `osworld` preset.
"""

import argparse
import itertools
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import dart
from dart import sim
from dart._support.environment import usable_cores
from dart.cli._presets import presets
from dart.config import with_plugin_defaults
from dart.sim._forecast import forecast
from dart.sim._inputs import gather
from dart.sim._plan import _splits

HEADER = "| Learner's share of peak | VMs | Advised | 1 + 3 | 2 + 2 | 3 + 1 |"
UNUSED_SERVER = ["env.urls=http://127.0.0.1:1", "env.token=none"]


def configure(share: float, vms: int, seed: int) -> dart.Config:
    settings = [f"plan.share_of_peak={share}", f"env.max_concurrent={vms}", f"run.seed={seed}"]
    # Booting and the model's slots keep up with the VMs, so that only the GPUs are compared.
    settings += [f"env.max_starting={vms}", f"policy.max_concurrent={vms}", "plan.card=h100"]
    return with_plugin_defaults(dart.load_config(presets()["osworld"], settings + UNUSED_SERVER))


def row(effort: int, case: tuple[float, int]) -> str:
    share, vms = case
    advised = sim.best(sim.compare_splits(configure(share, vms, seed=0)))
    config = configure(share, vms, seed=1)
    workload, _ = gather(config, {})
    cells = [f"{share:.0%}", f"{vms}", f"{advised.servers} + {advised.learner_gpus}"]
    for split in _splits(config):
        found = forecast(config, workload, split, effort)
        busy = f"{found.use['model servers']:.0%}, {found.use['learner']:.0%}"
        cells.append(f"{found.trained_per_hour:.0f} ({busy})")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shares", type=float, nargs="+", default=[0.15, 0.3, 0.45])
    parser.add_argument("--vms", type=int, nargs="+", default=[20, 64])
    parser.add_argument("--effort", type=int, default=2)
    arguments = parser.parse_args()
    print(HEADER, "|---" * 6 + "|", sep="\n", flush=True)
    cases = itertools.product(arguments.shares, arguments.vms)
    with ProcessPoolExecutor(usable_cores()) as processes:
        for line in processes.map(partial(row, arguments.effort), cases):
            print(line, flush=True)


if __name__ == "__main__":
    main()
