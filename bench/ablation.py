"""How many episodes each data choice needs to reach a success level on the quickstart's tasks.

Every group plays an instance that training has not seen, so the groups themselves are the test. The
level is reached when the mean success of the last 12 groups gets there. Each group counts the same,
whatever its size, and there is no evaluation to pay for.

Usage: python bench/ablation.py [--seeds 0 1 2] [--level 0.7] [--out FOLDER] [--only NAME...]
"""

import argparse
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import anyio

import dart
from dart.records import SUCCESS, Episode
from dart.store import open_for_reading

CONFIG = Path(__file__).parents[1] / "config" / "quickstart.toml"
COMMON = ["eval.episodes=0", "rollout.max_steps=4", "rollout.passes=40"]
DART = ["dynamic_rollouts=true", "dynamic_steps=true", "pool=true", "entropy_share=0.8"]
VARIANTS = {
    "defaults": [],
    "keep groups without signal": ["drop_no_signal=false"],
    "dynamic rollouts": [DART[0]],
    "dynamic steps": [DART[1]],
    "pool": [DART[2]],
    "high-entropy steps": [DART[3]],
    "all four": DART,
}
WINDOW = 12


async def cost_of_level(folder: Path, level: float) -> tuple[int, int] | None:
    """The episodes and steps of all groups up to the one that reaches it."""
    groups: dict[str, list[Episode]] = defaultdict(list)
    async with open_for_reading(folder) as reader:
        await reader.each_episode(lambda episode: groups[episode.group_id].append(episode))
    rates, episodes, steps = [], 0, 0
    for group in groups.values():
        if any(episode.outcome in ("running", "cancelled") for episode in group):
            return None
        scored = [episode for episode in group if episode.outcome == "scored"]
        rates.append(fmean(episode.reward >= SUCCESS for episode in scored))
        episodes, steps = episodes + len(scored), steps + sum(len(one.steps) for one in scored)
        if len(rates) >= WINDOW and fmean(rates[-WINDOW:]) >= level:
            return episodes, steps
    return None


async def measure(folder: Path, overrides: list[str], level: float) -> tuple[int, int] | None:
    async def stop_at_level() -> None:
        while True:
            await anyio.sleep(5)
            if await cost_of_level(folder, level):
                tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(stop_at_level)
        await dart.arun(dart.load_config(CONFIG, [f"run.dir={folder}", *overrides]))
        tasks.cancel_scope.cancel()
    return await cost_of_level(folder, level)


def cells(values: list[int | None]) -> str:
    each = ", ".join("never" if value is None else str(value) for value in values)
    return f"{each} | {'' if None in values else round(fmean(values))}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--level", type=float, default=0.7)
    parser.add_argument("--out", type=Path, help="keeps the runs; finished ones are not repeated")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    arguments = parser.parse_args()
    out = (arguments.out or Path(tempfile.mkdtemp(prefix="dart-ablation-"))).absolute()
    print(
        "| Data choices | Episodes, by seed | Mean | Steps, by seed | Mean |",
        "|---" * 5 + "|",
        sep="\n",
    )
    for name in arguments.only:
        costs = []
        for seed in arguments.seeds:
            folder = out / f"{name.replace(' ', '-')}-{seed}-{arguments.level}"
            if not (result := folder / "cost.json").exists():
                settings = [*COMMON, f"run.seed={seed}", *(f"data.{s}" for s in VARIANTS[name])]
                result.write_text(json.dumps(anyio.run(measure, folder, settings, arguments.level)))
            costs.append(json.loads(result.read_text()) or (None, None))
        episodes, steps = map(list, zip(*costs, strict=True))
        print(f"| {name} | {cells(episodes)} | {cells(steps)} |", flush=True)


if __name__ == "__main__":
    main()
