"""Packs samples into a prefix tree, so that tokens they share are computed once.

A group shares its prompt, and all prompts share their opening. Each token attends only to its
ancestors, and keeps its own position, so the result is that of separate sequences.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dart.learn.trainer._samples import TrainingSample
from dart.models import ModelInputs, Picture, shared_length


@dataclass
class MicroBatch:
    """One micro-batch."""

    keys: list[int] = field(default_factory=list)
    """Depth first, so a token's descendants follow it directly."""
    depths: list[int] = field(default_factory=list)
    position_runs: list[Tensor] = field(default_factory=list)
    pictures: dict[int, Picture] = field(default_factory=dict)
    rows: list[TrainingSample] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each reply token of each row, the index of the token before it."""
    merged: int = 0
    """Rows that lie whole in a later step's prompt, and so add no token."""

    def positions(self) -> Tensor:
        if all(run.ndim == 1 for run in self.position_runs):
            return torch.cat(self.position_runs)
        return torch.cat([run.expand(3, -1) for run in self.position_runs], -1)

    def attention_mask(self, dtype: torch.dtype, device: torch.device) -> Tensor | None:
        """Additive, shaped (1, 1, queries, keys). None for a tree without branches."""
        count = len(self.keys)
        if self.depths[-1] == count - 1:
            return None
        subtree_ends, path = [count] * count, list[int]()
        for index, depth in enumerate(self.depths):
            while len(path) > depth:
                subtree_ends[path.pop()] = index
            path.append(index)
        keys = torch.arange(count, device=device)
        queries, ends = keys[:, None], torch.tensor(subtree_ends, device=device)
        mask = torch.zeros(1, 1, count, count, dtype=dtype, device=device)
        return mask.masked_fill_((queries < keys) | (queries >= ends), torch.finfo(dtype).min)


def pack_rows(
    rows: Iterable[tuple[TrainingSample, ModelInputs]], max_tokens: int
) -> Iterator[MicroBatch]:
    """Steps that extend one another stay together, since they cost what the longest does alone.

    Only a step that is longer by itself makes a pack exceed `max_tokens`.
    """
    pack, previous, path = MicroBatch(), list[int](), list[int]()
    for chain in _chains(rows):
        longest = chain[-1][1]
        keys = longest.keys
        shared = shared_length(previous, keys)
        if pack.rows and len(pack.keys) + len(keys) - shared > max_tokens:
            yield pack
            pack, shared = MicroBatch(), 0
        path[shared:] = range(len(pack.keys), len(pack.keys) + len(keys) - shared)
        pack.keys += keys[shared:]
        pack.depths += range(shared, len(keys))
        pack.position_runs.append(longest.positions[..., shared:])
        pack.pictures |= longest.pictures
        for row, reading in chain:
            pack.merged += len(reading.keys) < len(chain[-1][0].sample.prompt)
            pack.rows.append(row)
            pack.predictors += path[len(row.sample.prompt) - 1 : len(reading.keys)]
        previous = keys
    if pack.rows:
        yield pack


def _chains(
    rows: Iterable[tuple[TrainingSample, ModelInputs]],
) -> Iterator[list[tuple[TrainingSample, ModelInputs]]]:
    """In each, every reading starts with the whole of the one before."""
    chain: list[tuple[TrainingSample, ModelInputs]] = []
    for row, reading in sorted(rows, key=lambda pair: pair[1].keys):
        if chain and reading.keys[: len(last := chain[-1][1].keys)] != last:
            yield chain
            chain = []
        chain.append((row, reading))
    if chain:
        yield chain


def share_of(packs: Sequence[MicroBatch], rank: int, size: int) -> list[MicroBatch]:
    """Sharded layers need as many passes from every process, so some get one without rows.

    Neighbours stay together, since they show the same images.
    """
    each = -(-len(packs) // size)
    own = list(packs[len(packs) * rank // size : len(packs) * (rank + 1) // size])
    filler = MicroBatch([0], [0], [torch.zeros(1, dtype=torch.long)])
    return own + [filler] * (each - len(own))
