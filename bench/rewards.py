"""What a separate reward gives and costs in whole runs, against a stand-in model server.

python -m bench.rewards
"""

import json
import os
import random
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import psutil

import dart
from bench import _rewards_project
from dart.records import Episode
from dart.store import open_for_reading
from dart.testing import MODEL, FakeVllm

_PROJECT = _rewards_project.__name__
_ANSWERS = 200
_SLEEPERS = 64
_EPISODES = 2_000
_TURNS = 3


def main() -> None:
    """Print the three measurements."""
    with FakeVllm() as server:
        for place in ("auto", "dart"):
            compare_math_verify(server, place)
        time_sleepers(server)
        count_cpu(server)


def compare_math_verify(server: FakeVllm, place: str) -> None:
    """Score the same answers with math-verify alone and in a run."""
    rng = random.Random(0)
    rows = [{"id": str(number), **_math_row(rng)} for number in range(_ANSWERS)]
    alone = {row["id"]: float(_rewards_project.math(row, row["answer"])) for row in rows}
    episodes = _play(server, rows, "math", f"agent.reward_process={place}")
    same = sum(episode.reward == alone[episode.task_id] for episode in episodes)
    print(
        f"math-verify, {place}: {same} of {len(rows)} rewards are the same as alone, "
        f"where {sum(alone.values()):.0f} answers are right."
    )


def time_sleepers(server: FakeVllm) -> None:
    """Time rewards that each sleep for a second, with workers that have yet to be started."""
    rows = [{"id": str(number)} for number in range(_SLEEPERS)]
    episodes = _play(server, rows, "sleep")
    ends = [episode.marks["scored"] for episode in episodes]
    first_start = min(episode.marks["scoring"] for episode in episodes)
    print(
        f"{len(ends)} rewards of 1 s end within {max(ends) - min(ends):.2f} s of each other, "
        f"and the last {max(ends) - first_start:.2f} s after the first began."
    )


def count_cpu(server: FakeVllm) -> None:
    """Compare the CPU time of runs with a trivial reward and without one, start-up included."""
    rows = [{"id": str(number)} for number in range(_EPISODES)]
    for _ in range(_TURNS):
        with _cpu_seconds() as without:
            _play(server, rows, "")
        with _cpu_seconds() as with_reward:
            _play(server, rows, "trivial")
        added = sum(with_reward.values()) - sum(without.values())
        print(f"A trivial reward adds {added / len(rows) * 1000:.2f} ms of CPU to an episode.")


def _math_row(rng: random.Random) -> dict[str, str]:
    a = rng.randint(2, 30)
    b = rng.choice([2, 4, 5, 8])
    said = a + rng.choice([0, 0, 1])
    truth, answer = rng.choice(
        [
            (rf"\frac{{{a}}}{{{b}}}", f"{said / b}"),
            (rf"{b}\sqrt{{{a}}}", rf"\sqrt{{{b * b * said}}}"),
            (f"(x+{a})^2", f"x^2+{2 * said}x+{a * a}"),
            (rf"\{{{a},{-b}\}}", rf"\{{{-b},{said}\}}"),
        ]
    )
    return {"truth": f"${truth}$", "answer": rf"So the answer is $\boxed{{{answer}}}$."}


def _play(
    server: FakeVllm, rows: list[dict[str, Any]], reward: str, *overrides: str
) -> list[Episode]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (folder / "config.toml").write_text(
            f'run.dir = "run"\ntasks.file = "tasks.jsonl"\nagent.kind = "{_PROJECT}:agent"\n'
            f'policy.model = "{MODEL}"\npolicy.urls = ["{server.url}"]\n'
            f"rollout.group_size = 1\nenv.max_concurrent = {_SLEEPERS}\n"
            + (f'agent.reward = "{_PROJECT}:{reward}"\n' if reward else "")
        )
        dart.run(dart.load_config(folder / "config.toml", overrides))
        return anyio.run(_stored_episodes, folder / "run")


async def _stored_episodes(folder: Path) -> list[Episode]:
    episodes: list[Episode] = []
    async with open_for_reading(folder) as reader:
        await reader.each_episode(episodes.append)
    return episodes


@contextmanager
def _cpu_seconds() -> Iterator[dict[int, float]]:
    """Gather the CPU time of this process and of all below it, which are sampled as they run."""
    seconds: dict[int, float] = {}
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(0.1):
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    seconds[child.pid] = sum(child.cpu_times()[:2])
        seconds[0] = -time.thread_time()  # the sampling itself

    sampler = threading.Thread(target=sample)
    start = time.process_time()
    sampler.start()
    try:
        yield seconds
    finally:
        ended.set()
        sampler.join()
        seconds[os.getpid()] = time.process_time() - start


if __name__ == "__main__":
    main()
