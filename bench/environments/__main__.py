"""Trains in one environment, and sets the result beside policies that learn nothing.

Usage: python -m bench.environments web|desktop|gymnasium [--out FOLDER] [--set KEY=VALUE]

Those policies play the very instances of the run's last evaluation.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from random import Random

import anyio

import dart
from dart._support.rewards import read_score
from dart._support.services import running
from dart.cli._presets import presets
from dart.envs import EnvProvider, create_provider
from dart.envs.desktop._catalogue import Catalogue
from dart.records import Action, Episode, Observation
from dart.store import open_for_reading

HERE = Path(__file__).parent
Policy = Callable[[Observation, int, Random], Action]
"""Gives the action for an observation and the number of its step."""


def click(choose: Callable[[int, int, Random], int]) -> Policy:
    """`choose` is given the number of elements and of the step, and gives an element's place."""

    def policy(seen: Observation, step: int, rng: Random) -> Action:
        element = seen.elements[choose(len(seen.elements), step, rng)]
        return Action("click", element.x, element.y)

    return policy


BY_ELEMENT = {
    "a random element": click(lambda count, step, rng: rng.randrange(count)),
    "always the first element": click(lambda count, step, rng: 0),
    "the first, and then the last": click(lambda count, step, rng: -1 if step else 0),
}


def desktop_policies(config: dart.Config, episodes: list[Episode]) -> dict[str, Policy]:
    """The windows stand in the cells of a grid, so the best fixed point is one cell's middle."""
    catalogue = Catalogue(config)
    targets = [catalogue.instance(catalogue.tasks[0], one.seed).solution[0] for one in episodes]
    cells = sorted(set(targets), key=lambda action: (action.x, action.y))
    return {
        "a random cell": lambda seen, step, rng: rng.choice(cells),
        "the best fixed point, with hindsight": lambda *_: statistics.mode(targets),
    }


async def play(provider: EnvProvider, policy: Policy, like: Episode) -> float:
    task = next(task for task in provider.tasks() if task.id == like.task_id)
    rng = Random(like.seed)
    async with provider.slots.lease(), provider.open(task, like.seed) as environment:
        for step in range(provider.config.rollout.max_steps):
            if await environment.act(policy(await environment.observe(), step, rng)):
                return read_score(await environment.score("done")).reward
        return read_score(await environment.score("max_steps")).reward


async def rewards_of(provider: EnvProvider, policy: Policy, episodes: list[Episode]) -> list[float]:
    rewards = {}

    async def one(like: Episode) -> None:
        rewards[like.id] = await play(provider, policy, like)

    async with anyio.create_task_group() as playing:
        for episode in episodes:
            playing.start_soon(one, episode)
    return [rewards[episode.id] for episode in episodes]


async def compare(config: dart.Config) -> None:
    stored: list[Episode] = []
    async with open_for_reading(config.run.dir) as reader:
        await reader.each_episode(stored.append)
    held_out = [one for one in stored if one.split == "eval" and one.outcome == "scored"]
    last = max(one.steps[0].policy_version for one in held_out)
    episodes = [one for one in held_out if one.steps[0].policy_version == last]
    is_desktop = config.env.kind == "desktop"
    policies = desktop_policies(config, episodes) if is_desktop else BY_ELEMENT
    provider = create_provider(config)
    print("| Policy | Mean reward | The trained model's lead, with its paired 95% interval |")
    print(f"|---|---|---|\n| trained | {statistics.fmean(one.reward for one in episodes):.3f} | |")
    async with running(provider.services()):
        for name, policy in policies.items():
            rewards = await rewards_of(provider, policy, episodes)
            leads = [one.reward - reward for one, reward in zip(episodes, rewards, strict=True)]
            margin = 1.96 * statistics.stdev(leads) / len(leads) ** 0.5
            lead = f"{statistics.fmean(leads):+.3f} ± {margin:.3f}"
            print(f"| {name} | {statistics.fmean(rewards):.3f} | {lead} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["web", "desktop", "gymnasium"])
    parser.add_argument("--out", type=Path, help="keep the run here")
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="dart-bench-") as scratch:
        folder = (arguments.out or Path(scratch)).absolute()
        file = presets()["web"]
        settings = [f"run.dir={folder / 'run'}", *arguments.set]
        if arguments.name != "web":
            file = HERE / f"{arguments.name}.toml"
            settings.append(f"policy.model={folder / 'model'}")
        flags = [f"--set={one}" for one in settings]
        subprocess.run([sys.executable, "-m", "dart", "run", file, *flags], check=True)
        anyio.run(compare, dart.load_config(file, settings))


if __name__ == "__main__":
    main()
