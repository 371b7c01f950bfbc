"""A checkpoint is a PEFT adapter folder with the optimizer's state beside it, and no pickle."""

import hashlib
import shutil
from pathlib import Path

import torch
from peft import PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from dart._files import flush_to_disk
from dart.actors import Fault

_ADAPTER = "adapter_model.safetensors"
_OPTIMIZER = "optimizer.safetensors"


def save_checkpoint(folder: Path, model: PeftModel, optimizer: torch.optim.Optimizer) -> str:
    """The folder appears whole or not at all. Gives a short hash of the weights."""
    partial = folder.with_name(".partial")
    # If the folder exists, a crash kept it from being recorded, and so from being published.
    for leftover in (partial, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    model.peft_config["default"].save_pretrained(str(partial))
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    save_file(weights, partial / _ADAPTER, metadata={"format": "pt"})
    moments = {
        f"{name}/{kind}": value
        for name, parameter in model.named_parameters()
        for kind, value in optimizer.state.get(parameter, {}).items()
    }
    save_file(moments, partial / _OPTIMIZER)
    for name in (_ADAPTER, _OPTIMIZER):  # safetensors writes for its owner alone
        shutil.copymode(partial / "adapter_config.json", partial / name)
    for path in (*partial.iterdir(), partial):
        flush_to_disk(path)
    partial.rename(folder)
    flush_to_disk(folder.parent)
    flush_to_disk(folder.parent.parent)
    with (folder / _ADAPTER).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def load_checkpoint(folder: Path, model: PeftModel, optimizer: torch.optim.Optimizer) -> None:
    try:
        weights, moments = load_file(folder / _ADAPTER), load_file(folder / _OPTIMIZER)
    except (OSError, SafetensorError) as error:
        raise Fault(
            f"{folder} cannot be read ({error}). Restore it, or choose another run.dir.",
            retryable=False,
        ) from None
    set_peft_model_state_dict(model, weights)
    parameters = dict(model.named_parameters())
    for key, value in moments.items():
        name, _, kind = key.rpartition("/")
        device = "cpu" if kind == "step" else parameters[name].device
        optimizer.state[parameters[name]][kind] = value.to(device, copy=True)
