"""The sampler and the filter that some seeds use in place of dart's own."""

from collections.abc import Sequence

from dart.algorithm import SamplerState
from dart.records import Episode, Task


def any_task(state: SamplerState) -> Task:
    """Repeats some tasks and skips others."""
    return state.rng.choice(state.tasks)


def has_a_success(group: Sequence[Episode]) -> bool:
    """Keeps groups that dart's own filter would drop, and lets the pool save others."""
    return any(episode.reward for episode in group)
