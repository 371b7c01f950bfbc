"""A checkpoint's `state`: exact tensors, which any number of processes can write and read."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.distributed import ProcessGroup
from torch.distributed.checkpoint.api import CheckpointException
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import save

from dart.actors import Fault

_ONE_PROCESS = "torch.distributed is (disabled|unavailable)"


def save_state(checkpoint: Path, tensors: dict[str, Tensor], group: ProcessGroup | None) -> None:
    """Write this process's shards of `tensors`. `group` is None for a process that is alone."""
    warnings.filterwarnings("ignore", _ONE_PROCESS)  # `catch_warnings` is not safe on a thread
    try:
        save(tensors, checkpoint_id=checkpoint / "state", process_group=group)
    except CheckpointException as error:  # it is no Exception
        raise Fault(f"{checkpoint} cannot be written ({_cause(error)})") from None


def load_state(checkpoint: Path, tensors: dict[str, Tensor]) -> None:
    """Fill `tensors` in place."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _ONE_PROCESS)
        try:
            load(tensors, checkpoint_id=checkpoint / "state")
        except CheckpointException as error:
            raise Fault(
                f"{checkpoint} cannot be read ({_cause(error)}). Restore it, or change run.dir.",
                retryable=False,
            ) from None


class EarlierAdapter:
    """An earlier version of the adapter that is being trained, sharded as that one is.

    Swapping values in needs no second model, and changes nothing that FSDP has wrapped.
    """

    def __init__(self, checkpoint: Path, trained: Mapping[str, torch.nn.Parameter]) -> None:
        self._trained = list(trained.values())
        earlier = {f"{name}/weight": one.detach().clone() for name, one in trained.items()}
        load_state(checkpoint, earlier)
        self.spare = list(earlier.values())

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """The model has the earlier values inside the block. No backward pass may be pending."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        for parameter, spare in zip(self._trained, self.spare, strict=True):
            present = parameter.clone()
            parameter.copy_(spare)
            spare.copy_(present)


def _cause(error: CheckpointException) -> str:
    return str(next(iter(error.failures.values()))[0]) or "a file is cut off"
