"""How far retries move the success rate, when faults strike each step and failures run longer.

Simulated: python bench/retry_bias.py
"""

import argparse
import statistics
from dataclasses import replace

import msgspec

from dart.config import Config
from dart.records import SUCCESS
from dart.sim._scenario import LogNormal, Scenario, Trouble, Workload
from dart.sim._simulation import simulate

WIN_STEPS, LOSS_STEPS, FAULTY_SHARE, GROUP = 2, 6, 0.2, 20


def survival(hazard: float) -> list[float]:
    return [(1 - hazard) ** steps for steps in (WIN_STEPS, LOSS_STEPS)]


def hazard_for(share: float) -> float:
    hazards = (number / 10_000 for number in range(10_000))
    return min(hazards, key=lambda hazard: abs(1 - statistics.fmean(survival(hazard)) - share))


def calm_scenario(episodes: int) -> Scenario:
    settings = {
        "tasks": {"names": [f"task-{number}" for number in range(episodes // GROUP)]},
        "env": {"kind": "simulated", "urls": ["http://vms"], "max_concurrent": 32},
        "agent": {"max_images": 1},
        "policy": {"model": "simulated", "urls": ["http://model"]},
        "rollout": {"group_size": GROUP, "max_attempts": 20},
    }
    phases = ("boot", "setup", "generate", "act", "score", "stop", "update", "publish")
    workload = Workload(
        **dict.fromkeys(phases, LogNormal(0.1, 0.5)),
        steps=[WIN_STEPS],
        failing_steps=[LOSS_STEPS],
        server_calls=32,
    )
    return Scenario(config=msgspec.convert(settings, Config), workload=workload, quota=32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=6000)
    episodes, hazard = parser.parse_args().episodes, hazard_for(FAULTY_SHARE)
    trouble = Trouble(chances={"vm_dies": hazard})
    seeded = calm_scenario(max(episodes // 6, GROUP))
    calm, troubled = simulate(seeded), simulate(replace(seeded, trouble=trouble))
    same = sum(troubled.rewards.get(key) == reward for key, reward in calm.rewards.items())
    share = troubled.faults / (troubled.faults + len(troubled.rewards))
    print(f"Seeded policy, {share:.1%} faults: {same} of {len(calm.rewards)} rewards are equal.")

    free = calm_scenario(episodes)
    workload = replace(free.workload, follows_seeds=False)
    verdict = simulate(replace(free, workload=workload, trouble=trouble))
    count, (won, lost) = len(verdict.rewards), survival(hazard)
    rate = sum(reward >= SUCCESS for reward in verdict.rewards.values()) / count
    print(
        f"Random policy that wins 50%, {verdict.faults / (verdict.faults + count):.1%} faults: "
        f"{rate:.1%} of {count} (±{1.96 * (rate * (1 - rate) / count) ** 0.5:.1%}); "
        f"the formula gives {won / (won + lost):.1%}."
    )


if __name__ == "__main__":
    main()
