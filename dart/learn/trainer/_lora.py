"""Where a LoRA adapter goes, and the line that tells the user."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from transformers.pytorch_utils import Conv1D

from dart.actors import Fault
from dart.config import ConfigError, TrainConfig, suggest
from dart.learn._requests import Load
from dart.models import ModelFamily

_EXPERTS = "experts"
"""The name in `train.lora_targets` for the routed experts of a mixture."""
_EXPERT_WEIGHTS = ["experts.gate_up_proj", "experts.down_proj"]
_MAMBA_MIXERS = ("MambaMixer", "Mamba2Mixer", "FalconH1Mixer")


def add_adapter(family: ModelFamily, model: Any, layers: torch.nn.Module, request: Load) -> Any:
    """Put an adapter into `layers`, which are the blocks of `model`, and give PEFT's model.

    A run that resumes keeps the layers of its checkpoint, whatever the default has become.
    """
    if request.checkpoint:
        lora = _stored_config(Path(request.checkpoint))
    else:
        lora = _new_config(family, model, layers, request.settings)
    target_modules = lora.target_modules
    torch.manual_seed(request.seed)
    adapter = get_peft_model(model, lora).eval()
    # PEFT shortens a long list to last names, which a server's PEFT would take for the experts'.
    adapter.peft_config["default"].target_modules = target_modules
    for module in layers.modules():
        if isinstance(module, LoraLayer):  # autocast would only narrow the widened input again
            module.cast_input_dtype_enabled = False
    return adapter


def describe_reach(adapter: Any, layers: torch.nn.ModuleList, wanted: Sequence[str]) -> str:
    """Say which layers the adapter reaches, and whether experts are among them."""
    tuner = adapter.base_model
    reached = sorted({_last_name(name) for name in tuner.targeted_module_names})
    missed = sorted(set(wanted) - {*reached, _EXPERTS})
    if tuner.targeted_parameter_names:
        reached.append("the routed experts")
    line = f"LoRA reaches {', '.join(reached)} in the language model's {len(layers)} layers."
    if _has_experts(layers) and not tuner.targeted_parameter_names:
        line += " The routed experts stay frozen."
    if missed:
        line += f" It leaves out {', '.join(missed)}, where servers would not apply it."
    return line


def _stored_config(checkpoint: Path) -> Any:
    file = checkpoint / "adapter_config.json"
    try:
        return LoraConfig.from_peft_type(**LoraConfig.from_json_file(str(file)))
    except (OSError, ValueError, KeyError) as error:
        message = f"{file} cannot be read ({error}). Restore it, or change run.dir."
        raise Fault(message, retryable=False) from None


def _new_config(
    family: ModelFamily, model: Any, layers: torch.nn.Module, settings: TrainConfig
) -> LoraConfig:
    targets = _targets(family, layers, settings.lora_targets)
    # It matches only inside `layers`, as vLLM ignores an adapter on the vision tower.
    prefix = next(name for name, module in model.named_modules() if module is layers)
    linear = targets - {_EXPERTS}
    modules: str | list[str]
    if _has_experts(layers):
        # PEFT takes a pattern with gate_proj, up_proj or down_proj for the routed experts' too.
        modules = [f"{prefix}.{one}" for one in _linear_layers(layers) if _last_name(one) in linear]
    else:
        modules = rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(linear))})"
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha,
        target_modules=modules,
        target_parameters=_EXPERT_WEIGHTS if _EXPERTS in targets else None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in layers.modules()),
    )


def _targets(family: ModelFamily, layers: torch.nn.Module, wanted: Sequence[str]) -> set[str]:
    """The last names of the layers that get an adapter."""
    known = {_last_name(name) for name in _linear_layers(layers)}
    if family.serves_expert_lora:
        known.add(_EXPERTS)
    served = known - _unserved(layers)
    targets = set(wanted or served) & served
    for target in wanted:
        if target not in known or not targets:
            raise ConfigError(
                f"train.lora_targets: {target!r} is no linear layer of the language model's "
                f"blocks on which servers apply an adapter. {suggest(target, served)}"
            )
    return targets


def _has_experts(layers: torch.nn.Module) -> bool:
    """Experts are no linear layers. One tensor holds a matrix of each."""
    return any(".experts." in name and one.ndim == 3 for name, one in layers.named_parameters())


def _linear_layers(layers: torch.nn.Module) -> list[str]:
    return [
        name
        for name, module in layers.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D)
    ]


def _unserved(layers: torch.nn.Module) -> set[str]:
    """The last names of the linear layers on which an adapter would have no effect."""
    kinds = {name: type(module).__name__ for name, module in layers.named_modules()}
    names = {_last_name(name) for name, kind in kinds.items() if "Router" in kind}
    if any(kind.endswith(_MAMBA_MIXERS) for kind in kinds.values()):
        names |= {"dt_proj", "out_proj"}  # Mamba's kernels read these weights directly
    return names


def _last_name(name: str) -> str:
    return name.rpartition(".")[2]
