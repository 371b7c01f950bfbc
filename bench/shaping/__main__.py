"""Trains a tiny random Llama with a length penalty, without one, and under a failing judge.

Usage: python -m bench.shaping [--runs penalty control judge] [--seeds 0 1] [--set key=value]...
"""

import argparse
import itertools
import random
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import anyio

from bench.shaping.judge import LOST, WON, FlakyJudge
from bench.shaping.task import STEP_COST, WORDS
from dart import load_config
from dart.records import Episode
from dart.store import open_for_reading
from dart.testing import write_tiny_llama

CONFIG = Path(__file__).with_name("config.toml")
HEADER = "| Policy | Score less the penalty | Steps | Solved |"
PENALTY = "reward.episode=bench.shaping.task:length_penalty"
RUNS = ("penalty", "control", "judge")

Result = tuple[bool, int]
"""Whether an episode was solved, and its steps."""


def row(name: str, results: Sequence[Result]) -> str:
    rewards = [solved - STEP_COST * steps for solved, steps in results]
    margin = 1.96 * statistics.stdev(rewards) / len(rewards) ** 0.5
    solved, steps = map(statistics.fmean, zip(*results, strict=True))
    return (
        f"| {name} | {statistics.fmean(rewards):.3f} ± {margin:.3f} | {steps:.2f} | {solved:.1%} |"
    )


def blind_rows() -> Iterator[str]:
    """Policies that do not read the word, each simulated for 100,000 episodes."""
    rng = random.Random(0)
    limit = load_config(CONFIG).rollout.max_steps
    policies = {
        "One word always": lambda: [WORDS[0]] * limit,
        "A random word": lambda: rng.choices(WORDS, k=limit),
        "Each word in turn": lambda: list(itertools.islice(itertools.cycle(WORDS), limit)),
    }
    for name, guess in policies.items():
        rounds = ((rng.choice(WORDS), guess()) for _ in range(100_000))
        results = [(w in said, said.index(w) + 1 if w in said else limit) for w, said in rounds]
        yield row(name, results)


async def stored_episodes(folder: Path) -> list[Episode]:
    episodes: list[Episode] = []
    async with open_for_reading(folder) as reader:
        await reader.each_episode(episodes.append)
    return episodes


def train(folder: Path, settings: list[str]) -> list[Episode]:
    """Return every attempt of a whole `dart run`."""
    flags = [f"--set={one}" for one in (*settings, f"run.dir={folder}")]
    command = [sys.executable, "-m", "dart", "run", str(CONFIG), *flags]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return anyio.run(stored_episodes, folder)


def evaluation_rows(name: str, episodes: Sequence[Episode]) -> Iterator[str]:
    """The first evaluation and the last."""
    by_version: dict[int, list[Result]] = {}
    for episode in episodes:
        if episode.split == "eval" and episode.outcome == "scored":
            result = (episode.ending == "done", len(episode.steps))
            by_version.setdefault(episode.steps[0].policy_version, []).append(result)
    for version in (min(by_version), max(by_version)):
        yield row(f"{name}, version {version}", by_version[version])


def audit(episodes: Sequence[Episode], calls: Counter[str]) -> str:
    """Compare each stored reward with what a judge that never fails would have led to."""
    scored = [one for one in episodes if one.outcome == "scored"]
    wrong = 0
    for episode in scored:
        deserved = (WON if episode.ending == "done" else LOST) / 10
        wrong += episode.reward != deserved - STEP_COST * len(episode.steps)
    replayed = len(episodes) - len({(one.group_id, one.member) for one in episodes})
    failed = 1 - calls["answered"] / calls.total()
    return (
        f"The judge failed {failed:.1%} of {calls.total()} calls ({dict(calls)}). "
        f"Of {len(episodes)} attempts, {len(scored)} were scored, {wrong} of them wrongly, "
        f"and {replayed} were replays."
    )


def measure(run: str, seed: int, folder: Path, settings: list[str]) -> Iterator[str]:
    name = f"{run}, seed {seed}"
    settings = [f"run.seed={seed}", *settings, *([] if run == "control" else [PENALTY])]
    if run != "judge":
        yield from evaluation_rows(name, train(folder, settings))
        return
    with closing(FlakyJudge(seed)) as judge:
        settings += [f"judge.url={judge.url}", "judge.model=flaky", "judge.rubric=Say the word."]
        episodes = train(folder, settings)
    yield from evaluation_rows(name, episodes)
    yield audit(episodes, judge.calls)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    print(HEADER, "|---" * (HEADER.count("|") - 1) + "|", *blind_rows(), sep="\n")
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as scratch:
        settings = [f"policy.model={write_tiny_llama(Path(scratch, 'model'))}", *arguments.set]
        for run, seed in itertools.product(arguments.runs, arguments.seeds):
            for line in measure(run, seed, Path(scratch, f"{run}-{seed}"), settings):
                print(line, flush=True)


if __name__ == "__main__":
    main()
