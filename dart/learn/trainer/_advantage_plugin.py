"""Calls the function that `train.advantage` names, and checks what it gives."""

import math
import numbers
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dart.algorithm._advantage import ADVANTAGES
from dart.algorithm._plugins import Plugin
from dart.config import TrainConfig
from dart.learn._episodes import episode_of
from dart.learn._requests import Trajectory


class AdvantagePlugin(Plugin):
    """dart's own advantage or a user's."""

    def __init__(self, settings: TrainConfig, config_file: Path | None) -> None:
        super().__init__(
            "train.advantage",
            settings.advantage,
            ADVANTAGES,
            options=settings.options,
            config_file=config_file,
        )

    def of_each_step(self, group: Sequence[Trajectory]) -> list[float]:
        """One advantage for each step of the group, episode by episode."""
        # A tuple, since a function that sorted the group in place would mix up its results.
        result = _plain(self(tuple(map(episode_of, group))))
        expected = f"one number, or one list of numbers, for each of the {len(group)} episodes"
        if not isinstance(result, list):
            raise self.wrong(reprlib.repr(result), expected)
        if len(result) != len(group):
            raise self.wrong(f"{len(result)} values", expected)
        return [
            advantage
            for trajectory, given in zip(group, result, strict=True)
            for advantage in self._spread(_plain(given), trajectory)
        ]

    def _spread(self, given: object, trajectory: Trajectory) -> list[float]:
        steps = len(trajectory.samples)
        if not isinstance(given, list):
            return [self._finite(given, trajectory)] * steps
        if len(given) != steps:
            found = f"{len(given)} values for episode {trajectory.id}"
            raise self.wrong(found, f"one for each of its {steps} steps, or a single number")
        return [self._finite(_plain(one), trajectory) for one in given]

    def _finite(self, value: object, trajectory: Trajectory) -> float:
        if isinstance(value, numbers.Real) and math.isfinite(value):
            return float(value)
        raise self.wrong(f"{reprlib.repr(value)} for episode {trajectory.id}", "finite numbers")


def _plain(value: Any) -> object:
    """Arrays, tensors and tuples as lists, and their single elements as numbers."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return list(value) if isinstance(value, tuple) else value
