"""One `dart run`, stopped once a checkpoint reaches the level or the episodes are used up."""

import signal
import sys
from pathlib import Path

import anyio
import msgspec

import dart
from bench.ablation._model import Scorer
from dart.records import Episode
from dart.store import RunFolder, open_for_reading

CONFIG = Path(__file__).with_name("config.toml")

_POLL_SECONDS = 2
_DEADLINE = 3600


class Point(msgspec.Struct):
    """One version, and all training episodes that had begun when it was made, with their steps."""

    success: float
    episodes: int
    steps: int


class Result(msgspec.Struct):
    curve: list[Point]
    """From version 0 on."""
    groups: dict[str, int]
    """How many groups ended in each state."""

    def first_at(self, level: float, budget: int) -> Point | None:
        """The first version that reaches `level` within `budget` episodes, if any does."""
        in_budget = (point for point in self.curve if point.episodes <= budget)
        return next((point for point in in_budget if point.success >= level), None)


async def measure(folder: Path, settings: list[str], level: float, budget: int) -> Result:
    """Train in `folder`, and score each checkpoint as it appears."""
    settings = [*settings, f"run.dir={folder}"]
    config = dart.load_config(CONFIG, settings)
    base = Path(config.policy.model)
    scorer = Scorer(base, config.rollout.max_steps)
    successes = [scorer.success(base)]
    run = RunFolder(folder)
    command = [sys.executable, "-m", "dart", "run", CONFIG, *(f"--set={one}" for one in settings)]
    log = folder.with_suffix(".log")
    with log.open("w") as output, anyio.fail_after(_DEADLINE):
        async with await anyio.open_process(command, stdout=output, stderr=output) as process:
            while max(successes) < level and await _played(run) < budget:
                if process.returncode is not None:
                    raise RuntimeError(f"dart ended early. See {log}.")
                await anyio.sleep(_POLL_SECONDS)
                # The newest may not be recorded yet.
                for version in range(len(successes), run.newest_checkpoint()):
                    successes.append(scorer.success(run.checkpoint(version)))
            process.send_signal(signal.SIGINT)
    return await _read_result(folder, successes)


async def _played(run: RunFolder) -> int:
    if not run.newest_checkpoint():
        return 0
    async with open_for_reading(run.path) as reader:
        return (await reader.counts()).scored


async def _read_result(folder: Path, successes: list[float]) -> Result:
    episodes: list[Episode] = []
    async with open_for_reading(folder) as reader:
        await reader.each_episode(episodes.append)
        versions = await reader.versions()
        groups = (await reader.summary()).groups
    curve = [Point(successes[0], 0, 0)]
    for version, success in zip(versions, successes[1:], strict=False):
        begun = [episode for episode in episodes if episode.started_at <= version.ended_at]
        curve.append(Point(success, len(begun), sum(len(episode.steps) for episode in begun)))
    return Result(curve, dict(groups))
