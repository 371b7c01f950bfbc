"""Packs steps into a prefix tree, so that the tokens they share are computed once.

A group shares its prompt, and all prompts share their opening. Each token attends only to its
ancestors, and keeps its own position, so the result is that of separate sequences.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Protocol

import torch
from torch import Tensor

from dart.learn.trainer._branches import Branch
from dart.learn.trainer._samples import TrainingSample
from dart.models._features import Picture
from dart.models._inputs import ModelInputs, shared_length

_Entry = tuple[TrainingSample, ModelInputs]


class _Cost(Protocol):
    def __call__(self, tokens: int, *, is_masked: bool) -> float: ...


@dataclass
class MicroBatch:
    """The tree of one forward pass."""

    keys: list[int] = field(default_factory=list)
    """Its tokens, depth first, so that a token's descendants follow it directly."""
    depths: list[int] = field(default_factory=list)
    """How many ancestors each token has."""
    position_runs: list[Tensor] = field(default_factory=list)
    pictures: dict[int, Picture] = field(default_factory=dict)
    steps: list[TrainingSample] = field(default_factory=list)
    predictors: list[int] = field(default_factory=list)
    """For each reply token of each step, the index of the token before it."""
    merged: int = 0
    """Steps that lie whole in a later step's prompt, and so add no token."""

    @classmethod
    def filler(cls) -> "MicroBatch":
        """One without steps, for a process that must make a pass because the others do."""
        return cls(keys=[0], depths=[0], position_runs=[torch.zeros(1, dtype=torch.long)])

    @property
    def has_branches(self) -> bool:
        """Whether it is more than one sequence."""
        return self.depths[-1] != len(self.keys) - 1

    def branches(self, device: torch.device) -> list[Branch]:
        """The paths to its leaves, in the order of its tokens."""
        starts = [0, *(n + 1 for n, (a, b) in enumerate(pairwise(self.depths)) if b != a + 1)]
        branches = []
        path = torch.arange(0, device=device)
        for start, end in pairwise([*starts, len(self.keys)]):
            shared = self.depths[start]
            path = torch.cat([path[:shared], torch.arange(start, end, device=device)])
            branches.append(Branch(path, shared))
        return branches

    def positions(self) -> Tensor:
        """Shaped (tokens,), or (axes, tokens)."""
        return torch.cat(self.position_runs, -1)

    def attention_mask(self, dtype: torch.dtype, device: torch.device) -> Tensor | None:
        """Additive, shaped (1, 1, queries, keys). None for a tree without branches."""
        if not self.has_branches:
            return None
        count = len(self.keys)
        keys = torch.arange(count, device=device)
        queries = keys[:, None]
        subtree_ends = torch.tensor(self._subtree_ends(), device=device)
        is_hidden = (queries < keys) | (queries >= subtree_ends)
        mask = torch.zeros(1, 1, count, count, dtype=dtype, device=device)
        return mask.masked_fill_(is_hidden, torch.finfo(dtype).min)

    def padded(self, count: int) -> "MicroBatch":
        """With `count` more tokens after its last. They change nothing for those before them."""
        offsets = range(1, count + 1)
        positions = self.positions()
        return replace(
            self,
            keys=self.keys + [0] * count,
            depths=self.depths + [self.depths[-1] + offset for offset in offsets],
            position_runs=[positions, positions[..., -1:] + torch.arange(1, count + 1)],
        )

    def _subtree_ends(self) -> list[int]:
        """For each token, the index after its last descendant."""
        ends = [len(self.keys)] * len(self.keys)
        ancestors: list[int] = []
        for index, depth in enumerate(self.depths):
            while len(ancestors) > depth:
                ends[ancestors.pop()] = index
            ancestors.append(index)
        return ends


def pack(
    entries: Iterable[_Entry], max_tokens: int, alone_past: int, cost: _Cost | None = None
) -> Iterator[MicroBatch]:
    """Micro-batches of all the steps. One of over `alone_past` tokens shares with no other.

    With a `cost`, a tree gets another branch only if that is cheaper than a pass of its own.
    """
    entries = list(entries)
    yield from _trees([one for one in entries if len(one[1].keys) <= alone_past], max_tokens, cost)
    for entry in entries:
        if len(entry[1].keys) > alone_past:
            yield from _trees([entry], max_tokens, cost)


def _trees(entries: Iterable[_Entry], max_tokens: int, cost: _Cost | None) -> Iterator[MicroBatch]:
    """Steps that extend one another stay together, since they cost what the longest does alone.

    Only a step that is longer by itself makes a micro-batch exceed `max_tokens`.
    """
    batch = MicroBatch()
    previous_keys: list[int] = []
    path: list[int] = []  # where the present chain's tokens lie in the batch
    for chain in _chains(entries):
        last_step, longest = chain[-1]
        shared = shared_length(previous_keys, longest.keys)
        if batch.steps and not _joins(batch, len(longest.keys), shared, max_tokens, cost):
            yield batch
            batch = MicroBatch()
            shared = 0
        branch = longest.keys[shared:]
        path[shared:] = range(len(batch.keys), len(batch.keys) + len(branch))
        batch.keys += branch
        batch.depths += range(shared, len(longest.keys))
        batch.position_runs.append(longest.positions[..., shared:])
        batch.pictures |= longest.pictures
        for step, inputs in chain:
            batch.steps.append(step)
            batch.predictors += path[len(step.sample.prompt) - 1 : len(inputs.keys)]
            if len(inputs.keys) < len(last_step.sample.prompt):
                batch.merged += 1
        previous_keys = longest.keys
    if batch.steps:
        yield batch


def _joins(batch: MicroBatch, length: int, shared: int, limit: int, cost: _Cost | None) -> bool:
    """Whether a chain of `length` tokens, of which `batch` has `shared`, becomes its branch."""
    together = len(batch.keys) + length - shared
    if together > limit:
        return False
    if cost is None:
        return True
    apart = cost(len(batch.keys), is_masked=batch.has_branches) + cost(length, is_masked=False)
    return cost(together, is_masked=True) <= apart


def _chains(entries: Iterable[_Entry]) -> Iterator[list[_Entry]]:
    """Runs of steps in which each starts with the whole of the one before."""
    chain: list[_Entry] = []
    previous_keys: list[int] = []
    for step, inputs in sorted(entries, key=lambda entry: entry[1].keys):
        if inputs.keys[: len(previous_keys)] != previous_keys:
            yield chain
            chain = []
        chain.append((step, inputs))
        previous_keys = inputs.keys
    if chain:
        yield chain
