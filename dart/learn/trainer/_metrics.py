"""What an update reports of itself, over all micro-batches and processes."""

import resource
import sys
from collections.abc import Sequence

import msgspec
import torch

from dart.algorithm._plugins import Means
from dart.learn.trainer._process_group import ProcessGroup

_Totals = dict[str, tuple[float, int]]


def gather_means(own: Sequence[Means], process_group: ProcessGroup) -> dict[str, float]:
    """The means over every process. A process may lack a name that another has."""
    totals = {
        name: (float(total), means.counts[name])
        for means in own
        for name, total in means.totals.items()
    }
    combined = Means()
    for message in process_group.all_gather(msgspec.msgpack.encode(totals)):
        for name, (total, count) in msgspec.msgpack.decode(message, type=_Totals).items():
            combined.add_total(name, total, count)
    return combined.result()


def peak_gib(device: torch.device, process_group: ProcessGroup) -> float:
    """The most memory that one process has held: on its GPU, or else resident."""
    if device.type == "cuda":
        peak = torch.cuda.max_memory_reserved(device)
    else:
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    return process_group.largest(peak / 2**30)
