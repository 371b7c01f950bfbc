"""Where a LoRA adapter goes, and the line that tells the user."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers.pytorch_utils import Conv1D

from dart.config import ConfigError, TrainConfig, suggest
from dart.models import ModelFamily

_EXPERTS = "experts"
"""The name in `train.lora_targets` for the routed experts of a mixture."""
_EXPERT_WEIGHTS = ["experts.gate_up_proj", "experts.down_proj"]
_MAMBA_MIXERS = ("MambaMixer", "Mamba2Mixer", "FalconH1Mixer")


def add_adapter(
    family: ModelFamily, model: Any, layers: torch.nn.Module, settings: TrainConfig, seed: int
) -> Any:
    """Put a new adapter into `layers`, which are the blocks of `model`, and give PEFT's model."""
    targets = _targets(family, layers, settings.lora_targets)
    # It matches only inside `layers`, as vLLM ignores an adapter on the vision tower.
    prefix = next(name for name, module in model.named_modules() if module is layers)
    linear = "|".join(sorted(targets - {_EXPERTS}))
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=rf"{re.escape(prefix)}\..*\.({linear})" if linear else [],
        target_parameters=_EXPERT_WEIGHTS if _EXPERTS in targets else None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.modules()),
    )
    torch.manual_seed(seed)
    return get_peft_model(model, lora).eval()


def describe_reach(adapter: Any, layers: torch.nn.ModuleList) -> str:
    """Say which layers the adapter reaches, and whether experts are among them."""
    tuner = adapter.base_model
    reached = sorted({name.rpartition(".")[2] for name in tuner.targeted_module_names})
    if tuner.targeted_parameter_names:
        reached.append("the routed experts")
    line = f"LoRA reaches {', '.join(reached)} in the language model's {len(layers)} layers."
    if _has_experts(layers) and not tuner.targeted_parameter_names:
        return f"{line} The routed experts stay frozen."
    return line


def _targets(family: ModelFamily, layers: torch.nn.Module, wanted: Sequence[str]) -> set[str]:
    served = _linear_layers(layers)
    if family.serves_expert_lora:
        served.add(_EXPERTS)
    elif _has_experts(layers):
        # PEFT may take these names for the experts' too, in a form that vLLM does not expect.
        served -= {"gate_proj", "up_proj", "down_proj"}
    for target in wanted:
        if target not in served:
            raise ConfigError(
                f"train.lora_targets: {target!r} is no linear layer of the language model's "
                f"blocks on which servers apply an adapter. {suggest(target, served)}"
            )
    return set(wanted or served)


def _has_experts(layers: torch.nn.Module) -> bool:
    """Experts are no linear layers. One tensor holds a matrix of each."""
    return any(".experts." in name and one.ndim == 3 for name, one in layers.named_parameters())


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
