"""Deals an update's micro-batches to the learner's processes, so that none waits for another."""

from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest

from dart.learn.trainer._packing import MicroBatch
from dart.records import Image

Shares = list[list[MicroBatch]]
"""The micro-batches of each process, by rank."""
Cost = Callable[[MicroBatch], float]

_AS_FAST = 1.02
"""A deal that keeps images with the process that has encoded them may take this much longer."""


class ImageHomes:
    """For each image of an update, the rank that encodes it. An episode's images stay together."""

    def __init__(self, world_size: int) -> None:
        self._ranks: dict[str, int] = {}
        self._counts = [0] * world_size

    def assign(self, episodes: Iterable[Sequence[Image]]) -> list[tuple[Image, int]]:
        """Give a rank to each of these images that has none yet, and return those with it."""
        assigned = []
        for images in episodes:
            rank = self._counts.index(min(self._counts))
            for image in images:
                if image.sha256 not in self._ranks:
                    self._ranks[image.sha256] = rank
                    self._counts[rank] += 1
                    assigned.append((image, rank))
        return assigned

    def rank_of(self, batch: MicroBatch) -> int | None:
        """An episode's first screenshot may be another's too, so the last one decides."""
        images = batch.steps[-1].sample.images
        return self._ranks.get(images[-1].sha256) if images else None


def deal(
    batches: Sequence[MicroBatch],
    world_size: int,
    cost: Cost,
    home: Callable[[MicroBatch], int | None],
    *,
    in_lockstep: bool,
) -> Shares:
    """`home` gives the rank that has a micro-batch's images, if any does.

    Sharded layers keep the processes `in_lockstep`: each pass lasts as long as its longest
    micro-batch, and every process must make as many passes, so some get a filler.
    """
    if world_size == 1:
        return [list(batches)]
    anywhere = _by_cost(batches, world_size, cost, lambda batch: None, in_lockstep)
    at_home = _by_cost(batches, world_size, cost, home, in_lockstep)
    fastest = duration(anywhere, cost, in_lockstep=in_lockstep)
    is_as_fast = duration(at_home, cost, in_lockstep=in_lockstep) <= _AS_FAST * fastest
    shares = at_home if is_as_fast else anywhere
    if in_lockstep:
        passes = max(map(len, shares))
        return [[*own, *[MicroBatch.filler()] * (passes - len(own))] for own in shares]
    # Neighbours show the same images, so the order of packing suits a small cache best.
    places = {id(batch): place for place, batch in enumerate(batches)}
    return [sorted(own, key=lambda batch: places[id(batch)]) for own in shares]


def duration(shares: Shares, cost: Cost, *, in_lockstep: bool) -> float:
    """The cost until the last process has finished."""
    costs = [[cost(batch) for batch in own] for own in shares]
    if in_lockstep:
        return sum(map(max, zip_longest(*costs, fillvalue=0.0)))
    return max(map(sum, costs))


def _by_cost(
    batches: Sequence[MicroBatch],
    world_size: int,
    cost: Cost,
    home: Callable[[MicroBatch], int | None],
    in_lockstep: bool,
) -> Shares:
    """Longest first. Each goes home unless that process is well ahead, or else to the idlest."""
    shares: Shares = [[] for _ in range(world_size)]
    loads = [0.0] * world_size
    weigh: Cost = (lambda batch: 1) if in_lockstep else cost
    fair_load = sum(map(weigh, batches)) / world_size
    for batch in sorted(batches, key=cost, reverse=True):
        rank = home(batch)
        if rank is None or loads[rank] + weigh(batch) > fair_load:
            rank = loads.index(min(loads))
        shares[rank].append(batch)
        loads[rank] += weigh(batch)
    return shares
