"""A checkpoint is a PEFT adapter or a transformers model, with what a resume needs in `state`."""

import shutil
from pathlib import Path

import torch
from peft import get_peft_model_state_dict
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor

from dart._support.files import flush_to_disk, weights_digest
from dart.learn._requests import DiskFull
from dart.learn.trainer._policy_model import PolicyModel
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._state import load_state, save_state
from dart.models import VisionFamily
from dart.models._merge import record_base_dtype
from dart.store._folder import PARTIAL_CHECKPOINT

_NO_ROOM = ("No space left on device", "Disk quota exceeded", "unexpected pos ")
"""How Python, safetensors and torch say it. Only Python has an error number."""


def save_checkpoint(
    folder: Path,
    policy_model: PolicyModel,
    optimizer: torch.optim.Optimizer,
    process_group: ProcessGroup,
) -> str:
    """The folder appears whole or not at all. Gives a short hash of the weights."""
    try:
        return _save(folder, policy_model, optimizer, process_group)
    except Exception as error:
        if any(words in str(error) for words in _NO_ROOM):
            raise DiskFull(f"{folder} does not fit on the disk") from error
        raise


def _save(
    folder: Path,
    policy_model: PolicyModel,
    optimizer: torch.optim.Optimizer,
    process_group: ProcessGroup,
) -> str:
    partial = folder.with_name(PARTIAL_CHECKPOINT)
    writes = process_group.rank == 0
    if writes:
        # If the folder exists, a crash kept it from being recorded, and so from being published.
        for leftover in (partial, folder):
            shutil.rmtree(leftover, ignore_errors=True)
        partial.mkdir(parents=True)
    process_group.broadcast(b"")  # the others wait for the folder
    save_state(partial, _state(policy_model, optimizer))
    weights = _gather(policy_model, keep=writes)
    digest = ""
    if writes:
        _write_weights(partial, policy_model, weights)
        digest = weights_digest(partial)
        _commit(partial, folder)
    return process_group.broadcast(digest.encode()).decode()


def load_checkpoint(
    folder: Path, policy_model: PolicyModel, optimizer: torch.optim.Optimizer
) -> None:
    """Any number of processes can take up what any number wrote."""
    load_state(folder, _state(policy_model, optimizer))


def _state(policy_model: PolicyModel, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    return {
        f"{name}/{kind}": value.detach()
        for name, parameter in policy_model.trained().items()
        for kind, value in {"weight": parameter, **optimizer.state[parameter]}.items()
    }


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
