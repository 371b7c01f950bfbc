"""Task choice: which task the next group plays, with how many episodes and how many steps."""

import math
import random
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dart._support.seeds import derive_seed
from dart.records import SUCCESS, Task

GROUPS_REMEMBERED = 4
"""A task's recent results are this many full groups' worth."""


@dataclass(frozen=True, slots=True)
class EpisodeResult:
    """The reward and the number of steps of one scored training episode."""

    reward: float
    steps: int
    group_id: str = field(default="", compare=False)


@dataclass(frozen=True, kw_only=True)
class SamplerState:
    """What a sampler knows when it chooses the next group's task. It is valid during that call.

    A run has `rollout.passes` passes, and a pass has as many groups as there are tasks, whichever
    tasks the sampler chooses for them. With `data.weights`, the group's domain is already chosen,
    and `tasks` and `unplayed` hold only that domain's tasks.
    """

    tasks: Sequence[Task]
    """The training tasks that can be chosen, which are those that are not set aside."""
    unplayed: Sequence[Task]
    """The tasks that this pass has not begun yet, in its shuffled order. It is never empty."""
    results: Mapping[str, Sequence[EpisodeResult]]
    """Each task's recent results by its id, newest first, up to four groups' worth. A new task has
    no entry."""
    pass_number: int
    """The pass under way, counted from 0."""
    version: int
    """The policy version that the model servers have."""
    rng: random.Random
    """A generator that is seeded by `run.seed` and this group's place in the run."""
    group_size: int = 8
    """The full size of a group, from `rollout.group_size`."""
    success_at: float = SUCCESS
    """The least reward that counts as a success, from `rollout.success_at`."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """The weight of each domain, from `data.weights`."""

    def mean_reward(self, task: Task) -> float | None:
        """The mean reward of the task's `results`, or None if it has none yet."""
        results = self.results.get(task.id)
        if not results:
            return None
        return sum(result.reward for result in results) / len(results)

    def success_rate(self, task: Task) -> float | None:
        """The share of the task's `results` that reach `success_at`, or None if it has none yet."""
        results = self.results.get(task.id)
        if not results:
            return None
        return sum(result.reward >= self.success_at for result in results) / len(results)


def next_unplayed(state: SamplerState) -> Task:
    """Choose the pass's next task. This is dart's default, `data.sampler = "shuffle"`."""
    return state.unplayed[0]


def frontier(state: SamplerState, revisit: float = 0.1) -> Task:
    """Choose a task, preferring those whose rewards differ. This is `data.sampler = "frontier"`.

    It takes the pass's next task if that has no result yet, and also in a share `revisit` of its
    choices. Otherwise it draws a task in proportion to `frontier_weight`.
    """
    in_turn = state.unplayed[0]
    if in_turn.id not in state.results or state.rng.random() < revisit:
        return in_turn
    # Rejection sampling needs at most 256 draws on average, however many tasks there are.
    while True:
        task = state.rng.choice(state.tasks)
        if state.rng.random() < frontier_weight(state.results.get(task.id, ()), state.group_size):
            return task


def frontier_weight(recent: Sequence[EpisodeResult], group_size: int) -> float:
    """The weight with which `frontier` draws a task. `recent` has its results, newest first.

        weight = 4 ** -min(n / group_size, 4)

    n counts the episodes since the task's last group whose rewards differed. So each group of
    equal rewards divides the weight by 4, and one that is still under way counts for its part.
    """
    rewards_by_group: dict[str, list[float]] = defaultdict(list)
    for result in recent:
        rewards_by_group[result.group_id].append(result.reward)
    without_signal = 0
    for rewards in rewards_by_group.values():
        if max(rewards) > min(rewards):
            break
        without_signal += len(rewards)
    return math.pow(4, -min(without_signal / group_size, GROUPS_REMEMBERED))


def pass_order(tasks: Sequence[Task], seed: int, pass_number: int) -> list[Task]:
    """The tasks in the shuffled order of one pass, which a resumed run computes again."""
    rng = random.Random(derive_seed("order", seed, pass_number))
    return rng.sample(tasks, len(tasks))


def dynamic_group_size(
    recent: Sequence[EpisodeResult],
    *,
    full: int,
    smallest: int,
    easy_above: float,
    success_at: float = SUCCESS,
) -> int:
    """DART's group size, which shrinks as a task gets easy. This is `data.dynamic_rollouts`.

        size = floor((full + 1) / p - (full - 1)), kept between `smallest` and `full`

    p is the success rate of the first `full` of `recent`, the task's results with the newest first.
    While `success_at` is 1, a reward between 0 and 1 counts as that part of a success.
    With fewer results, or p below `easy_above`, the size is `full`. With groups of 8, rates of
    0.6, 0.75, 0.9 and 1 give 8, 5, 3 and 2.
    """
    if len(recent) < full:
        return full
    rate = statistics.mean(_credit(result.reward, success_at) for result in recent[:full])
    if rate < easy_above:
        return full
    size = math.floor((full + 1) / rate - (full - 1) + 1e-9)
    return min(max(size, smallest), full)


def _credit(reward: float, success_at: float) -> float:
    """How much of a success a reward is, from 0 to 1."""
    if reward >= success_at:
        return 1.0
    return max(reward, 0.0) if success_at == SUCCESS else 0.0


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
