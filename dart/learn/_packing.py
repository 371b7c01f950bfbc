"""Packs samples into a prefix tree, so that tokens they share are computed once.

A group shares its prompt, and all prompts share their opening. Each token attends only to its
ancestors, and keeps its own position, so the result is that of separate sequences.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dart._torch import shared_length
from dart.learn._requests import Sample


@dataclass
class Pack:
    tokens: list[int] = field(default_factory=list)
    """Depth first, so a token's descendants follow it directly."""
    positions: list[int] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each reply token of each sample, the index of the token before it."""

    def attention_mask(self, dtype: torch.dtype) -> Tensor | None:
        """Additive, shaped (1, 1, queries, keys). None for a tree without branches."""
        count = len(self.tokens)
        if self.positions[-1] == count - 1:
            return None
        subtree_ends, path = [count] * count, list[int]()
        for index, position in enumerate(self.positions):
            while len(path) > position:
                subtree_ends[path.pop()] = index
            path.append(index)
        queries, keys = torch.arange(count)[:, None], torch.arange(count)
        hidden = (queries < keys) | (queries >= torch.tensor(subtree_ends))
        mask = torch.zeros(1, 1, count, count, dtype=dtype)
        return mask.masked_fill(hidden, torch.finfo(dtype).min)


def pack_samples(samples: Iterable[Sample], max_tokens: int) -> Iterator[Pack]:
    """Only a sample that is longer by itself makes a pack exceed `max_tokens`."""
    pack, previous, path = Pack(), list[int](), list[int]()
    for sample in sorted(samples, key=_inputs):
        inputs = _inputs(sample)
        shared = shared_length(previous, inputs)
        if pack.samples and len(pack.tokens) + len(inputs) - shared > max_tokens:
            yield pack
            pack, shared = Pack(), 0
        path[shared:] = range(len(pack.tokens), len(pack.tokens) + len(inputs) - shared)
        pack.tokens += inputs[shared:]
        pack.positions += range(shared, len(inputs))
        pack.samples.append(sample)
        pack.predictors += path[len(sample.prompt) - 1 :]
        previous = inputs
    if pack.samples:
        yield pack


def _inputs(sample: Sample) -> list[int]:
    return sample.prompt + sample.reply[:-1]
