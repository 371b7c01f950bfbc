"""A checkpoint is a PEFT adapter or a transformers model, with what a resume needs in `state`."""

import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor

from dart._support.files import flush_to_disk, weights_digest
from dart.actors import Fault
from dart.learn._requests import DiskFull
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._state import load_state, save_state
from dart.models import VisionFamily
from dart.models._merge import record_base_dtype
from dart.store._folder import PARTIAL_CHECKPOINT

_NO_ROOM = ("No space left on device", "Disk quota exceeded", "unexpected pos ")
"""How Python, safetensors and torch say it. Only Python has an error number."""
_PATIENCE = 24 * 3600  # a last resort: the parent has deadlines of its own


@dataclass(frozen=True)
class PendingSave:
    """A checkpoint that is being written."""

    _go_ahead: threading.Event
    _digest: Future[str]

    def finish(self) -> str:
        """Let the folder appear, and give a short hash of the weights once it has.

        The caller first records the version before, so the disk is never two ahead of the store.
        """
        self._go_ahead.set()
        return self._digest.result()


class Checkpointer:
    """Writes checkpoints, most of each on a thread. A folder appears whole or not at all.

    The thread reads the optimizer's own tensors and needs no copy of them, since they stay the
    same until the next optimizer step. That step must `wait`.
    """

    def __init__(
        self, model: PolicyModel, optimizer: torch.optim.Optimizer, process_group: ProcessGroup
    ) -> None:
        self._model = model
        self._optimizer = optimizer
        self._process_group = process_group
        self._writers = process_group.for_another_thread()
        self._thread = ThreadPoolExecutor(1, initializer=model.make_current)
        self._writing: Future[str] | None = None

    def load(self, folder: Path) -> None:
        """Any number of processes can take up what any number wrote."""
        load_state(folder, self._state())

    def begin(self, folder: Path) -> PendingSave:
        """Write the weights that servers load, and begin on the rest."""
        self.wait()
        partial = folder.with_name(PARTIAL_CHECKPOINT)
        writes = self._process_group.rank == 0
        weights = _gather(self._model, keep=writes)
        with _telling_of_a_full_disk(folder):
            if writes:
                # If it exists, a crash kept it from being recorded, and so from being published.
                for leftover in (partial, folder):
                    shutil.rmtree(leftover, ignore_errors=True)
                partial.mkdir(parents=True)
                _write_weights(partial, self._model, weights)
        self._process_group.broadcast(b"")  # the others wait for the folder
        go_ahead = threading.Event()
        self._writing = self._thread.submit(self._finish, folder, self._state(), go_ahead)
        return PendingSave(go_ahead, self._writing)

    def wait(self) -> None:
        """Return once no checkpoint is being written. It raises if the last one failed."""
        writing = self._writing
        self._writing = None
        if writing:
            writing.result()

    def _finish(self, folder: Path, state: dict[str, Tensor], go_ahead: threading.Event) -> str:
        partial = folder.with_name(PARTIAL_CHECKPOINT)
        writers = self._writers
        with _telling_of_a_full_disk(folder):
            save_state(partial, state, writers.messages)
            digest = weights_digest(partial) if writers.rank == 0 else ""
            if writers.leads and not go_ahead.wait(_PATIENCE):
                raise Fault(f"nobody asked for {folder} in {_PATIENCE} s")
            writers.all_gather(b"")  # the others wait for the leader
            if writers.rank == 0:
                _commit(partial, folder)
        return writers.broadcast(digest.encode()).decode()

    def _state(self) -> dict[str, Tensor]:
        return {
            f"{name}/{kind}": value.detach()
            for name, parameter in self._model.trained().items()
            for kind, value in {"weight": parameter, **self._optimizer.state[parameter]}.items()
        }


@contextmanager
def _telling_of_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if any(words in str(error) for words in _NO_ROOM):
            raise DiskFull(f"{folder} does not fit on the disk") from error
        raise


def _gather(policy_model: PolicyModel, *, keep: bool) -> dict[str, Tensor]:
    """The weights that a server loads. Every process takes part, and one keeps them."""
    if policy_model.adapter:
        parameters = policy_model.trained()
        dtype = torch.float32
    else:
        parameters = dict(policy_model.model.named_parameters())
        dtype = policy_model.dtype
    weights = {}
    for name, parameter in parameters.items():
        value = parameter.detach()
        whole = value.full_tensor() if isinstance(value, DTensor) else value
        if keep:
            weights[name] = whole.to("cpu", dtype)
    if keep and not policy_model.adapter:
        # Such as a router's bias, which is no parameter and is still a part of the checkpoint.
        buffers = dict(policy_model.model.named_buffers())
        saved = [name for name in policy_model.model.state_dict() if name in buffers]
        weights |= {name: buffers[name].cpu() for name in saved}
    return weights


def _write_weights(folder: Path, policy_model: PolicyModel, weights: dict[str, Tensor]) -> None:
    adapter = policy_model.adapter
    if adapter:
        adapter.peft_config["default"].save_pretrained(str(folder))
        weights = get_peft_model_state_dict(adapter, weights, save_embedding_layers=False)
        save_file(weights, folder / "adapter_model.safetensors", metadata={"format": "pt"})
        record_base_dtype(folder, policy_model.dtype)
        return
    model = policy_model.model
    policy_model.family.save(model, weights, folder)
    model.config.dtype = policy_model.dtype  # it names the dtype of the learner's copy
    model.config.save_pretrained(folder)
    if isinstance(policy_model.family, VisionFamily):
        policy_model.family.processor.save_pretrained(str(folder))
    policy_model.chat.tokenizer.save_pretrained(folder)


def _commit(partial: Path, folder: Path) -> None:
    for path in partial.glob("*.safetensors"):
        shutil.copymode(next(partial.glob("*config.json")), path)  # written for its owner alone
    for path in (*partial.rglob("*"), partial):
        flush_to_disk(path)
    partial.rename(folder)
    flush_to_disk(folder.parent)
    flush_to_disk(folder.parent.parent)
