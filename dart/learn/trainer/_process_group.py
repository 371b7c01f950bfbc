"""The learner's processes. Without torchrun there is one, and all of this does nothing."""

import os
from datetime import timedelta

import msgspec
import torch
import torch.distributed as distributed
from torch import Tensor

from dart.models._load import pick_device

_WORK_TIMEOUT = timedelta(hours=2)
_IDLE_TIMEOUT = timedelta(days=14)  # between batches; the leader's death ends the wait at once


class ProcessGroup:
    """Its leader is the process that the coordinator talks to, which need not be rank 0."""

    def __init__(self, *, has_parent: bool = True) -> None:
        self.world_size = int(os.environ.get("WORLD_SIZE", 1))
        self.rank = int(os.environ.get("RANK", 0))
        self._local_rank = int(os.environ.get("LOCAL_RANK", 0))
        self.leads = has_parent and self._local_rank == 0
        if self.world_size > 1:
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
                init_method=os.environ.get("DART_RENDEZVOUS"),
                rank=self.rank,
                world_size=self.world_size,
                timeout=_WORK_TIMEOUT,
            )
            self._idle = distributed.new_group(backend="gloo", timeout=_IDLE_TIMEOUT)
            # A rendezvous may give rank 0 to any node.
            self._leader = int(self.sum(torch.tensor(self.rank if self.leads else 0)))

    def device(self, wanted: str) -> torch.device:
        """This process's device, which also becomes the current one."""
        device = pick_device(f"cuda:{self._local_rank}" if wanted == "cuda" else wanted)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        return device

    def sum(self, values: Tensor) -> Tensor:
        """Add up every process's `values`, in place."""
        if self.world_size > 1:
            distributed.all_reduce(values)
        return values

    def largest(self, value: float) -> float:
        """The largest of every process's `value`."""
        values = torch.zeros(self.world_size, dtype=torch.float64)
        values[self.rank] = value
        return float(self.sum(values).max())

    def broadcast_from_leader(self, message: bytes = b"") -> bytes:
        """What the leader says. The others wait for it."""
        return self._broadcast(message, self._leader)

    def broadcast(self, message: bytes) -> bytes:
        """What rank 0 says. The others wait for it."""
        return self._broadcast(message, 0) if self.world_size > 1 else message

    def values_of_first(self, values: list[float]) -> list[float]:
        """Rank 0's `values`."""
        message = self.broadcast(msgspec.msgpack.encode(values))
        return msgspec.msgpack.decode(message, type=list[float])

    def all_gather(self, message: bytes) -> list[bytes]:
        """What every process says, by rank."""
        if self.world_size == 1:
            return [message]
        return [self._broadcast(message, rank) for rank in range(self.world_size)]

    def _broadcast(self, message: bytes, source: int) -> bytes:
        length = torch.tensor(len(message))
        distributed.broadcast(length, source, self._idle)
        buffer = bytearray(message if self.rank == source else int(length))
        if buffer:
            distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), source, self._idle)
        return bytes(buffer)
