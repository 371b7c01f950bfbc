"""Task choice: which task the next group plays, with how many episodes and how many steps."""

import math
import random
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dart._support.seeds import derive_seed
from dart.records import SUCCESS, Task


@dataclass(frozen=True, slots=True)
class EpisodeResult:
    """How one scored training episode went."""

    reward: float
    steps: int


@dataclass(frozen=True, kw_only=True)
class SamplerState:
    """What a sampler knows when it chooses the next group's task. It is valid during that call.

    A run has `rollout.passes` passes, and a pass has as many groups as there are tasks, whichever
    tasks the sampler chooses for them.
    """

    tasks: Sequence[Task]
    """The training tasks that can be chosen, which are those that are not set aside."""
    unplayed: Sequence[Task]
    """Those that this pass has not begun yet, in the pass's shuffled order. It is never empty."""
    results: Mapping[str, Sequence[EpisodeResult]]
    """By task id, the newest results first, up to four groups' worth. A new task has no entry."""
    pass_number: int
    """The pass under way, counted from 0."""
    version: int
    """The policy version that the model servers have."""
    rng: random.Random
    """A generator that is seeded by `run.seed` and this group's place in the run."""

    def mean_reward(self, task: Task) -> float | None:
        """The mean reward of the task's `results`, or None if it has none yet."""
        results = self.results.get(task.id)
        if not results:
            return None
        return sum(result.reward for result in results) / len(results)


def next_unplayed(state: SamplerState) -> Task:
    """dart's sampler, `data.sampler = "shuffle"`: each task once a pass, in shuffled order."""
    return state.unplayed[0]


SAMPLERS = {"shuffle": next_unplayed}
"""The short names that `data.sampler` takes."""


def pass_order(tasks: Sequence[Task], seed: int, pass_number: int) -> list[Task]:
    """The tasks in the shuffled order of one pass, which a resumed run computes again."""
    rng = random.Random(derive_seed("order", seed, pass_number))
    return rng.sample(tasks, len(tasks))


def dynamic_group_size(
    recent: Sequence[EpisodeResult], *, full: int, smallest: int, easy_above: float
) -> int:
    """DART's group size, which shrinks as a task gets easy. This is `data.dynamic_rollouts`.

        size = floor((full + 1) / p - (full - 1)), kept between `smallest` and `full`

    p is the mean reward of the first `full` of `recent`, the task's results with the newest first.
    With fewer results, or p below `easy_above`, the size is `full`. With groups of 8, means of
    0.6, 0.75, 0.9 and 1 give 8, 5, 3 and 2.
    """
    if len(recent) < full:
        return full
    mean = statistics.mean(result.reward for result in recent[:full])
    if mean < easy_above:
        return full
    size = math.floor((full + 1) / mean - (full - 1) + 1e-9)
    return min(max(size, smallest), full)


def dynamic_step_limit(
    recent: Sequence[EpisodeResult], *, group_size: int, margin: float, success_at: float = SUCCESS
) -> int | None:
    """DART's step limit, which follows a task's successes. This is `data.dynamic_steps`.

        limit = max(ceil(longest * (1 + margin)), longest + 1)

    `longest` is the most steps of a success in `recent`, the task's results with the newest first.
    The margin lets the limit creep up. If the first `group_size` all failed, there is no limit.
    """
    if not any(result.reward >= success_at for result in recent[:group_size]):
        return None
    longest = max(result.steps for result in recent if result.reward >= success_at)
    return max(math.ceil(longest * (1 + margin)), longest + 1)
