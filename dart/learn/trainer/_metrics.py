"""What an update reports of itself, summed over micro-batches and processes."""

import resource
import sys

import torch
from torch import Tensor

from dart.learn.trainer._process_group import ProcessGroup

_MEANS = ("clip_fraction", "entropy", "kl", "logprob_gap", "fresh_logprob_gap")


class Means:
    """Over reply tokens. One that no token gave is left out."""

    def __init__(self) -> None:
        self._sums = torch.zeros(len(_MEANS), 2, dtype=torch.float64)

    def add(self, name: str, values: Tensor) -> None:
        self._sums[_MEANS.index(name)] += torch.tensor([float(values.detach().sum()), len(values)])

    def result(self, process_group: ProcessGroup) -> dict[str, float]:
        sums = zip(_MEANS, process_group.sum(self._sums).tolist(), strict=True)
        return {name: total / count for name, (total, count) in sums if count}


def peak_gib(device: torch.device, process_group: ProcessGroup) -> float:
    """Of the process that needed most: GPU memory, or else resident memory."""
    if device.type == "cuda":
        return process_group.largest(torch.cuda.max_memory_reserved(device) / 2**30)
    unit = 1 if sys.platform == "darwin" else 1024
    return process_group.largest(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30)
