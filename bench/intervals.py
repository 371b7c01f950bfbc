"""How often the 95% intervals of mean rewards hold the truth, in seeded simulations.

Each instance has a chance of success of its own, so its repeats are correlated. A reward is 1 for
a success, less a length penalty of up to 0.2.

Usage: python bench/intervals.py [--rounds N]
"""

import argparse
import math
import random
import statistics

from dart._support.means import Rewards, episode_mean, instance_mean, paired_mean

# Instances, repeats of each, and the mean chance of success.
CASES = [(8, 8, 0.4), (30, 8, 0.4), (60, 1, 0.4), (60, 1, 0.1), (60, 1, 0.03), (200, 1, 0.03)]
PENALTY = 0.2
GAIN = 0.2
"""The share of its failures that the second version of a pair turns into successes."""


def play(rng, chance, repeats):
    return [(rng.random() < chance) - PENALTY * rng.random() for _ in range(repeats)]


def coverage(instances, repeats, rate, rounds):
    """The share of rounds in which each kind of interval held the truth."""
    rng = random.Random(0)
    truth = rate - PENALTY / 2
    held = {"evaluation": 0, "run": 0, "change": 0, "naive": 0}
    for _ in range(rounds):
        # Most instances are nearly always won, or nearly always lost.
        chances = [rng.betavariate(rate / 2, (1 - rate) / 2) for _ in range(instances)]
        played = [play(rng, chance, repeats) for chance in chances]
        before = [*map(Rewards.of, played)]
        after = [Rewards.of(play(rng, p + GAIN * (1 - p), repeats)) for p in chances]
        uneven = [Rewards.of(play(rng, p, repeats * rng.randint(1, 4))) for p in chances]
        episodes = [reward for rewards in played for reward in rewards]
        mean = statistics.fmean(episodes)
        reach = 1.96 * math.dist(episodes, [mean] * len(episodes)) / len(episodes)
        for name, wanted, (_, low, high) in (
            ("evaluation", truth, instance_mean(before)),
            ("run", truth, episode_mean(uneven)),
            ("change", GAIN * (1 - rate), paired_mean([*zip(before, after, strict=True)])),
            ("naive", truth, (mean, mean - reach, mean + reach)),
        ):
            held[name] += low <= wanted <= high
    return {name: count / rounds for name, count in held.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=2000)
    rounds = parser.parse_args().rounds
    print("| Instances | Repeats | Success | Evaluation | Whole run | Change | Naive |")
    print("|---|---|---|---|---|---|---|")
    for instances, repeats, rate in CASES:
        shares = [f"{share:.1%}" for share in coverage(instances, repeats, rate, rounds).values()]
        print(f"| {instances} | {repeats} | {rate:.0%} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    main()
