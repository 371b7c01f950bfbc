"""Chains: runs of an episode's steps in which each step's prompt holds the whole step before it.

The learner computes a chain in one pass, so it costs what its last step costs alone.
"""

from collections.abc import Iterable, Sequence

from dart.learn._requests import Trajectory
from dart.records import Sample


def chains_of(samples: Sequence[Sample]) -> list[list[int]]:
    """Split one episode's steps into chains, each a list of indices."""
    chains: list[list[int]] = []
    for index, sample in enumerate(samples):
        if chains and _extends(sample, samples[index - 1]):
            chains[-1].append(index)
        else:
            chains.append([index])
    return chains


def length_of(sample: Sample) -> int:
    """The tokens in a step's prompt and reply."""
    return len(sample.prompt) + len(sample.reply)


def chained_tokens(episodes: Iterable[Trajectory]) -> int:
    """What these episodes count for under `train.update_tokens`."""
    return sum(
        length_of(episode.samples[chain[-1]])
        for episode in episodes
        for chain in chains_of(episode.samples)
    )


def _extends(later: Sample, earlier: Sample) -> bool:
    if list(later.images[: len(earlier.images)]) != list(earlier.images):
        return False
    opening = [*earlier.prompt, *earlier.reply[:-1]]  # a reply's last token is never an input
    return list(later.prompt[: len(opening)]) == opening
