"""Moves the learner's tensors to host memory while a model server has their GPU."""

from collections.abc import Iterable

import torch
from torch import Tensor, UntypedStorage
from torch.distributed.tensor import DTensor


class Parking:
    """It empties each tensor's storage in place, so FSDP and the optimizer notice nothing."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._parked: list[tuple[UntypedStorage, UntypedStorage]] = []
        """Each emptied storage, with its contents."""

    @torch.no_grad()
    def park(self, tensors: Iterable[Tensor]) -> None:
        """Give the memory of `tensors` back to the device. They must not be used until `unpark`."""
        for tensor in tensors:
            local = tensor.to_local() if isinstance(tensor, DTensor) else tensor
            storage = local.untyped_storage()
            # One that several tensors share is empty from the first on.
            if local.device == self._device and storage.resizable() and storage.nbytes():
                self._parked.append((storage, UntypedStorage(storage.nbytes()).copy_(storage)))
                storage.resize_(0)
        if self._device.type == "cuda":
            torch.cuda.empty_cache()

    def unpark(self) -> None:
        """Bring back all that is parked."""
        while self._parked:
            storage, contents = self._parked.pop()
            storage.resize_(contents.nbytes())
            storage.copy_(contents)
