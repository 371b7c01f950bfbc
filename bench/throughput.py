"""How near a run comes to its bottleneck's limit, and how far beyond a coupled schedule.

Simulated: python bench/throughput.py
"""

import argparse
import heapq
import statistics
from random import Random

import msgspec

from dart.config import Config, TrainConfig
from dart.sim._forecast import Layout, forecast, limits
from dart.sim._inputs import gather

VMS, GROUP, GROUPS = 32, 8, 8


def settings(update: float, staleness: int) -> Config:
    times = {"boot": 60, "setup": 0, "generate": 4, "act": 2, "score": 5, "stop": 0}
    document = {
        "env": {"max_concurrent": VMS, "max_starting": VMS},
        "policy": {"model": "simulated", "max_concurrent": VMS},
        "rollout": {"group_size": GROUP},
        "train": {"groups_per_update": GROUPS, "max_staleness": staleness},
        "plan": times | {"update": update, "steps": [5, 30], "server_calls": VMS, "spread": 0.5},
    }
    return msgspec.convert(document, Config)


def coupled(workload, *, refills: bool, batches: int = 500) -> float:
    """Episodes per hour when VMs wait for the update, and unless refilled, for each other."""
    chance = Random(0)

    def episode() -> float:
        phases = [workload.generate, workload.act] * chance.choice(workload.steps)
        return sum(phase.draw(chance) for phase in [workload.boot, *phases, workload.score])

    def batch() -> float:
        free_at = [0.0] * VMS
        for _ in range(GROUP * GROUPS // VMS):
            if refills:
                for _ in range(VMS):
                    heapq.heapreplace(free_at, free_at[0] + episode())
            else:
                free_at = [free_at[0] + max(episode() for _ in range(VMS))]
        return max(free_at) + workload.update.mean + workload.publish.mean

    return 3600 * GROUP * GROUPS / statistics.fmean(batch() for _ in range(batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--staleness", type=int, nargs="+", default=[TrainConfig().max_staleness])
    parser.add_argument("--update", type=float, nargs="+", default=[300, 3000])
    parser.add_argument("--effort", type=int, default=4, help="more makes the runs longer")
    options, layout = parser.parse_args(), Layout(VMS, 1, 0)
    print("update s  staleness  limit/h  played/h  trained/h  of the limit  x waves  x refilled")
    for update in options.update:
        for staleness in options.staleness:
            workload = gather(config := settings(update, staleness), {})[0]
            limit = 3600 * min(limits(config, workload, layout).values())
            found = forecast(config, workload, layout, options.effort)
            rate = found.trained_per_hour
            print(
                f"{update:>8.0f}{staleness:>11}{limit:>9.1f}{found.episodes_per_hour:>10.1f}"
                f"{rate:>11.1f}{rate / limit:>14.1%}{rate / coupled(workload, refills=False):>9.2f}"
                f"{rate / coupled(workload, refills=True):>12.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
