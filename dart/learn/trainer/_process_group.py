"""The learner's processes. Without torchrun there is one, and all of this does nothing."""

import copy
import os
from collections.abc import Sequence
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
        self.messages: distributed.ProcessGroup | None = None
        """torch's group for all that is not a tensor of the model."""
        if self.world_size > 1:
            distributed.init_process_group(
                "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo",
                init_method=os.environ.get("DART_RENDEZVOUS"),
                rank=self.rank,
                world_size=self.world_size,
                timeout=_WORK_TIMEOUT,
            )
            self.messages = _new_message_group()
            # A rendezvous may give rank 0 to any node.
            self._leader = int(self.sum(torch.tensor(self.rank if self.leads else 0)))

    def for_another_thread(self) -> "ProcessGroup":
        """The same processes, whose messages cannot mix with this group's. All must call it."""
        other = copy.copy(self)
        if self.world_size > 1:
            other.messages = _new_message_group()
        return other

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

    def average_gradients(self, parameters: Sequence[torch.nn.Parameter]) -> None:
        """Give each parameter the mean gradient of all processes, in one exchange."""
        gradients = [torch.zeros_like(one) if one.grad is None else one.grad for one in parameters]
        means = self.sum(torch.cat([one.flatten() for one in gradients])).div_(self.world_size)
        sizes = [one.numel() for one in parameters]
        for parameter, mean in zip(parameters, means.split(sizes), strict=True):
            parameter.grad = mean.view_as(parameter)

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
        distributed.broadcast(length, source, self.messages)
        buffer = bytearray(message if self.rank == source else int(length))
        if buffer:
            contents = torch.frombuffer(buffer, dtype=torch.uint8)
            distributed.broadcast(contents, source, self.messages)
        return bytes(buffer)


def _new_message_group() -> distributed.ProcessGroup:
    group = distributed.new_group(backend="gloo", timeout=_IDLE_TIMEOUT)
    assert isinstance(group, distributed.ProcessGroup)
    return group
