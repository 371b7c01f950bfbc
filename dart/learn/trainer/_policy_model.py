"""The model that is trained, and the base model that it is compared with."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer

from dart.config import ConfigError, suggest
from dart.learn._requests import Load
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._process_group import ProcessGroup
from dart.models import Chat, InputBuilder, load_model


class PolicyModel:
    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        settings = request.settings
        on_gpus = settings.gpus and settings.device == "auto"
        self.device = process_group.device("cuda" if on_gpus else settings.device)
        self.model = model = load_model(request.model, self.device, settings.dtype)
        self.dtype: torch.dtype = model.dtype
        self.input_builder = InputBuilder(model, request.model, request.image_settings)
        self.chat = Chat(model, request.model, self.input_builder.vision)
        self.logprob_model = LogprobModel(model, self.device)
        self.adapter: Any = None
        self._frozen_copy = None
        if settings.weights == "lora":
            torch.manual_seed(request.seed)
            lora = LoraConfig(
                task_type="CAUSAL_LM",
                r=settings.lora_rank,
                lora_alpha=settings.lora_alpha,
                target_modules=_lora_pattern(model, settings.lora_targets),
            )
            self.adapter = get_peft_model(model, lora).eval()
        else:
            self.logprob_model.requires_grad_(True)
            if settings.kl:
                copy = load_model(request.model, self.device, settings.dtype)
                self._frozen_copy = LogprobModel(copy, self.device)
                self._frozen_copy.place(process_group.world_size)
        if settings.gradient_checkpointing:
            self.logprob_model.keep_few_activations()
        self.logprob_model.place(process_group.world_size)
        for part in model.model.children() if self.input_builder.vision else ():
            if part is not self.logprob_model.decoder:
                part.to(self.device)

    @property
    def has_reference(self) -> bool:
        return self.adapter is not None or self._frozen_copy is not None

    def trained(self) -> dict[str, torch.nn.Parameter]:
        model = self.adapter or self.model
        return {name: one for name, one in model.named_parameters() if one.requires_grad}

    @contextmanager
    def reference(self) -> Iterator[LogprobModel]:
        # PEFT's own switch also freezes the adapter, which FSDP does not expect.
        layers = [layer for layer in self.logprob_model.modules() if isinstance(layer, LoraLayer)]
        for layer in layers:
            layer.set_scale("default", 0)
        try:
            with torch.no_grad():
                yield self._frozen_copy or self.logprob_model
        finally:
            for layer in layers:
                layer.set_scale("default", 1)


def _lora_pattern(model: Any, targets: Sequence[str]) -> str:
    """vLLM would silently ignore an adapter on the vision tower."""
    layers = model.get_decoder().layers
    prefix = next(name for name, module in model.named_modules() if module is layers)
    served = {
        name.rpartition(".")[2]
        for name, module in layers.named_modules()
        if isinstance(module, torch.nn.Linear)
    }
    for target in targets:
        if target not in served:
            raise ConfigError(
                f"train.lora_targets: {target!r} is no linear layer of the language model's "
                f"blocks, and servers apply adapters only there. {suggest(target, served)}"
            )
    return rf"{re.escape(prefix)}\..*\.({'|'.join(sorted(targets or served))})"
