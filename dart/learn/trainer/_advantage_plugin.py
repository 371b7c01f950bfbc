"""Calls the function that `train.advantage` names, and checks what it gives."""

import math
import numbers
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dart.algorithm._advantage import ADVANTAGES
from dart.algorithm._plugins import Plugin
from dart.config import TrainConfig
from dart.learn._requests import Trajectory
from dart.records import Episode, Sample, Step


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
        result = _plain(self(tuple(_episodes(group))))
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


def _episodes(group: Sequence[Trajectory]) -> list[Episode]:
    """The records of a group. One that was not sent whole is rebuilt from its samples."""
    blank = Episode(id="", task_id="", split="train", group_id="", member=0, seed=0, started_at=0)
    sibling = next((one.episode for one in group if one.episode), blank)
    return [
        _with_prompts(one.episode, one.samples) if one.episode else _rebuilt(one, member, sibling)
        for member, one in enumerate(group)
    ]


def _with_prompts(episode: Episode, samples: Sequence[Sample]) -> Episode:
    steps = [
        replace(step, prompt_token_ids=sample.prompt)
        for step, sample in zip(episode.steps, samples, strict=True)
    ]
    return replace(episode, steps=steps)


def _rebuilt(trajectory: Trajectory, member: int, sibling: Episode) -> Episode:
    return Episode(
        id=trajectory.id,
        task_id=sibling.task_id,
        split="train",
        group_id=sibling.group_id,
        member=member,
        seed=sibling.seed,
        started_at=0,
        instruction=sibling.instruction,
        outcome="scored",
        reward=trajectory.reward,
        steps=[_step_without_text(sample) for sample in trajectory.samples],
    )


def _step_without_text(sample: Sample) -> Step:
    return Step(
        prompt=[],
        reply="",
        policy_version=sample.version or 0,
        token_ids=sample.reply,
        logprobs=sample.logprobs,
        prompt_token_ids=sample.prompt,
        finish_reason="stop",
        started_at=0,
        ended_at=0,
    )
