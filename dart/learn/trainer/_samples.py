"""An update's steps, and the choice of those that are trained on."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from dart.algorithm import low_entropy_steps, steps_over_cap
from dart.learn._chains import chains_of, length_of
from dart.learn._requests import TeacherScore, Update
from dart.records import Sample

_LEAST_TEACHER_LOGPROB = -30.0
"""vLLM says -9999 for a token that it rules out, which would drown every other token's gradient."""


@dataclass(eq=False)
class TrainingSample:
    """One step, with what the update finds out about it."""

    sample: Sample
    group: int = 0
    """Its group's number in the update."""
    trajectory: str = ""
    """Its episode's id."""
    advantage: float = 0
    weight: float = 0
    """Each reply token's share of the loss. The shares of a mini-batch add up to 1."""
    old_logprobs: list[float] | None = None
    """The logprobs before the update, where a pass of their own was needed."""
    entropy: float = 0
    """The mean over its reply, from the same pass."""
    drop_reason: str = ""
    """Why it is not trained on, if it is not."""
    teacher_logprobs: list[float] | None = None
    teacher_weight: float = 0
    """How much the teacher adds to each token's advantage."""


def steps_of(request: Update) -> list[TrainingSample]:
    """Every step of an update, in order, with what the teacher said of it."""
    steps = []
    for number, group in enumerate(request.groups):
        for trajectory in group:
            own = [TrainingSample(sample, number, trajectory.id) for sample in trajectory.samples]
            if trajectory.teacher_scores:
                for step, score in zip(own, trajectory.teacher_scores, strict=True):
                    _take_teacher_score(step, score, request.teacher_weight)
            steps += own
    return steps


def _take_teacher_score(step: TrainingSample, score: TeacherScore, weight: float) -> None:
    if isinstance(score, str):
        step.drop_reason = score
    else:
        step.teacher_logprobs = [max(logprob, _LEAST_TEACHER_LOGPROB) for logprob in score]
        step.teacher_weight = weight


def kept(steps: Sequence[TrainingSample]) -> list[TrainingSample]:
    """The steps that have not been dropped."""
    return [step for step in steps if not step.drop_reason]


def drop_over_cap(steps: Sequence[TrainingSample], cap: int, rng: random.Random) -> None:
    """Apply `train.max_samples`."""
    for index in steps_over_cap(len(steps), cap, rng):
        steps[index].drop_reason = "over_cap"


def chained(steps: Sequence[TrainingSample]) -> list[list[TrainingSample]]:
    """Split `steps`, which are in their episodes' order, into chains."""
    chains = []
    for _, members in groupby(steps, lambda step: (step.group, step.trajectory)):
        episode = list(members)
        for chain in chains_of([step.sample for step in episode]):
            chains.append([episode[index] for index in chain])
    return chains


def drop_over_tokens(steps: Sequence[TrainingSample], cap: int, rng: random.Random) -> None:
    """Apply `train.update_tokens`, which only a lone group can exceed. One chain always stays."""
    chains = chained(steps)
    tokens = 0
    for number, chain in enumerate(rng.sample(chains, len(chains))):
        tokens += length_of(chain[-1].sample)
        if number and tokens > cap:
            for step in chain:
                step.drop_reason = "over_cap"


def drop_low_entropy(steps: Sequence[TrainingSample], share: float) -> None:
    """Apply `data.entropy_share` to each group."""
    groups = defaultdict[int, list[TrainingSample]](list)
    for step in steps:
        groups[step.group].append(step)
    for group in groups.values():
        for index in low_entropy_steps([step.entropy for step in group], share):
            group[index].drop_reason = "low_entropy"


def mini_batches(
    units: Sequence[list[TrainingSample]], count: int, rng: random.Random
) -> list[list[TrainingSample]]:
    """Deal whole `units` at random into at most `count` batches, one for each optimizer step."""
    shuffled = rng.sample(units, len(units))
    return [
        [step for unit in shuffled[start::count] for step in unit]
        for start in range(min(count, len(units)))
    ]


def advantages_by_trajectory(steps: Sequence[TrainingSample]) -> dict[str, list[float]]:
    """Each episode's advantages by step, or a single one if its steps all have the same."""
    found = defaultdict[str, list[float]](list)
    for step in steps:
        found[step.trajectory].append(step.advantage)
    return {id: own if len(set(own)) > 1 else own[:1] for id, own in found.items()}


def unused_trajectories(steps: Sequence[TrainingSample]) -> dict[str, str]:
    """The episodes of which no step was trained on, each with the reason."""
    used = {step.trajectory for step in kept(steps)}
    return {step.trajectory: step.drop_reason for step in steps if step.trajectory not in used}
