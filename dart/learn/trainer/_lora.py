"""Where a LoRA adapter goes, and the line that tells the user."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from dart.config import ConfigError, TrainConfig, suggest

_MAMBA_MIXERS = ("MambaMixer", "Mamba2Mixer", "FalconH1Mixer")


def add_adapter(model: Any, layers: torch.nn.Module, settings: TrainConfig, seed: int) -> Any:
    """Put a new adapter into `layers`, which are the blocks of `model`, and give PEFT's model."""
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=_pattern(model, layers, settings.lora_targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.modules()),
    )
    torch.manual_seed(seed)
    return get_peft_model(model, lora).eval()


def describe_reach(adapter: Any, layers: torch.nn.ModuleList) -> str:
    """Say which layers the adapter reaches, and whether experts are among them."""
    tuner = adapter.base_model
    reached = sorted({name.rpartition(".")[2] for name in tuner.targeted_module_names})
    line = f"LoRA reaches {', '.join(reached)} in the language model's {len(layers)} layers."
    if any(".experts." in name for name in tuner.targeted_parameter_names):
        return f"{line} It also reaches the routed experts."
    if any(".experts." in name and one.ndim == 3 for name, one in layers.named_parameters()):
        return f'{line} The routed experts stay frozen, unless train.weights is "full".'
    return line


def _pattern(model: Any, layers: torch.nn.Module, targets: Sequence[str]) -> str:
    """Matches linear layers only inside `layers`. vLLM ignores an adapter on the vision tower."""
    prefix = next(name for name, module in model.named_modules() if module is layers)
    served = _linear_layers(layers)
    for target in targets:
        if target not in served:
            raise ConfigError(
                f"train.lora_targets: {target!r} is no linear layer of the language model's "
                f"blocks, and servers apply adapters only there. {suggest(target, served)}"
            )
    return rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(targets or served))})"


def _linear_layers(layers: torch.nn.Module) -> set[str]:
    """The last names of the linear layers on which an adapter takes effect."""
    names = {
        name.rpartition(".")[2]
        for name, module in layers.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and "Router" not in type(module).__name__
    }
    if any(type(module).__name__.endswith(_MAMBA_MIXERS) for module in layers.modules()):
        return names - {"dt_proj", "out_proj"}  # Mamba's kernels read these weights directly
    return names
