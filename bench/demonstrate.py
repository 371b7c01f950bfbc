"""Writes scripted successes for coordinates.toml, as DART-GUI's trajectory folders.

It also finds the one point that most of them would have won with, and plays the held-out episodes
with that alone: what a policy can reach without looking.

Usage: python bench/demonstrate.py [--count N]
"""

import argparse
import itertools
import json
import tempfile
from pathlib import Path

import anyio

import dart
from dart.envs import EnvProvider, create_provider
from dart.records import Action, Observation, Task
from dart.rollout._evaluations import evaluation_groups

CONFIG = Path(__file__).with_name("coordinates.toml")
OUT = Path(__file__).parents[1] / "runs" / "demonstrations"
INSTANCES_TO_CHOOSE_A_POINT = 20


def write_folder(folder: Path, task: Task, seen: Observation, reply: str, reward: float) -> None:
    messages = [
        {"role": "user", "content": [{"type": "image_url", "image_url": "image_0000.png"}]},
        {"role": "assistant", "content": [{"type": "text", "text": reply}]},
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "image_0000.png").write_bytes(seen.screenshot)
    (folder / "reward.txt").write_text(str(reward))
    task_file = {"id": task.id, "instruction": seen.instruction}
    (folder / "task_config.json").write_text(json.dumps(task_file))
    (folder / "final_messages.json").write_text(json.dumps(messages))


async def wins_at(
    provider: EnvProvider, task: Task, point: tuple[int, int], seeds: list[int]
) -> int:
    wins = 0
    for seed in seeds:
        async with provider.open(task, seed) as page:
            await page.act(Action("click", *point))
            wins += await page.score("done") >= 1
    return wins


async def main(count: int, scratch: str) -> None:
    config = dart.load_config(CONFIG, [f"run.dir={scratch}", "data.pool_from=[]"])
    provider = create_provider(config)
    [task], seeds = provider.tasks(), list(range(0, 2 * count, 2))  # held-out seeds are odd
    async with anyio.create_task_group() as services:
        await services.start(provider.serve)
        for seed in seeds:
            async with provider.open(task, seed) as page:
                [button] = (seen := await page.observe()).elements
                await page.act(Action("click", button.x, button.y))
                reply, reward = f"{button.x:.0f},{button.y:.0f}", await page.score("done")
            write_folder(OUT / f"{task.id}_trace-{seed}", task, seen, reply, reward)
        some, grid = (
            seeds[:INSTANCES_TO_CHOOSE_A_POINT],
            itertools.product((50, 70, 90), (100, 120, 140)),
        )
        _, best = max([(await wins_at(provider, task, point, some), point) for point in grid])
        held_out = [group.seed for group in evaluation_groups(config, [task], 0)]
        wins = await wins_at(provider, task, best, held_out)
        services.cancel_scope.cancel()
    print(f"Wrote {count} folders to {OUT}. Always clicking {best} wins {wins} of {len(held_out)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=40)
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(main, parser.parse_args().count, folder)
