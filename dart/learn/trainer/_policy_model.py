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
from dart.learn.trainer._logprob_model import Scorer
from dart.learn.trainer._process_group import Team
from dart.models import Chat, Reader, load_network


class Student:
    def __init__(self, request: Load, team: Team) -> None:
        settings = request.settings
        on_gpus = settings.gpus and settings.device == "auto"
        self.device = team.device("cuda" if on_gpus else settings.device)
        self.network = network = load_network(request.model, self.device, settings.dtype)
        self.dtype: torch.dtype = network.dtype
        self.reader = Reader(network, request.model, request.image_settings)
        self.chat = Chat(network, request.model, self.reader.vision)
        self.scorer = Scorer(network, self.device)
        self.adapter: Any = None
        self._frozen_copy = None
        if settings.weights == "lora":
            torch.manual_seed(request.seed)
            lora = LoraConfig(
                task_type="CAUSAL_LM",
                r=settings.lora_rank,
                lora_alpha=settings.lora_alpha,
                target_modules=_lora_pattern(network, settings.lora_targets),
            )
            self.adapter = get_peft_model(network, lora).eval()
        else:
            self.scorer.requires_grad_(True)
            if settings.kl:
                copy = load_network(request.model, self.device, settings.dtype)
                self._frozen_copy = Scorer(copy, self.device)
                self._frozen_copy.place(team.size)
        if settings.gradient_checkpointing:
            self.scorer.keep_few_activations()
        self.scorer.place(team.size)
        for part in network.model.children() if self.reader.vision else ():
            if part is not self.scorer.decoder:
                part.to(self.device)

    @property
    def has_reference(self) -> bool:
        return self.adapter is not None or self._frozen_copy is not None

    def trained(self) -> dict[str, torch.nn.Parameter]:
        model = self.adapter or self.network
        return {name: one for name, one in model.named_parameters() if one.requires_grad}

    @contextmanager
    def reference(self) -> Iterator[Scorer]:
        # PEFT's own switch also freezes the adapter, which FSDP does not expect.
        layers = [layer for layer in self.scorer.modules() if isinstance(layer, LoraLayer)]
        for layer in layers:
            layer.set_scale("default", 0)
        try:
            with torch.no_grad():
                yield self._frozen_copy or self.scorer
        finally:
            for layer in layers:
                layer.set_scale("default", 1)


def _lora_pattern(network: Any, targets: Sequence[str]) -> str:
    """vLLM would silently ignore an adapter on the vision tower."""
    layers = network.get_decoder().layers
    prefix = next(name for name, module in network.named_modules() if module is layers)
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
