"""The model that is trained, and the reference model that the KL term compares it with."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import Tensor

from dart.config import ConfigError, suggest
from dart.learn._requests import Load
from dart.learn.trainer._layers import LayerRunner
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._packing import MicroBatch
from dart.learn.trainer._process_group import ProcessGroup
from dart.models._chat import Chat
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model


class PolicyModel:
    """The policy on this process's device, with an adapter or with its full weights trainable."""

    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        self._settings = settings = request.settings
        on_gpus = settings.gpus and settings.device == "auto"
        self.device = process_group.device("cuda" if on_gpus else settings.device)
        self.family = find_family(
            request.model, request.image_settings, request.family, request.config_file
        )
        self.model = self._load()
        self.dtype: torch.dtype = self.model.dtype
        self.chat = Chat(self.family, self.model)
        self.logprob_model = LogprobModel(self.family, self.model, self.device)

        self.adapter: Any = None
        self._frozen_copy: LogprobModel | None = None
        if settings.weights == "lora":
            self.adapter = self._add_adapter(request.seed)
        else:
            self.logprob_model.requires_grad_(True)
            if settings.kl:
                self._frozen_copy = LogprobModel(self.family, self._load(), self.device)
                self._frozen_copy.place(process_group.world_size)

        self._layer_runner().take_over(self.logprob_model.decoder.layers)
        self.logprob_model.place(process_group.world_size)
        self._place_vision_tower(self.model)
        self.input_builder = InputBuilder(self.family, self.model)

    @property
    def has_reference(self) -> bool:
        """Whether `reference_logprobs` can be called. Full weights need a KL term for that."""
        return self.adapter is not None or self._frozen_copy is not None

    def trained(self) -> dict[str, torch.nn.Parameter]:
        """The trained parameters, by the names that checkpoints store them under."""
        model = self.adapter or self.model
        return {name: one for name, one in model.named_parameters() if one.requires_grad}

    def score(self, batch: MicroBatch) -> tuple[Tensor, Tensor]:
        """Each reply token's logprob, and the entropy there. Both are shaped (reply tokens,)."""
        return self.logprob_model.score(batch, self.input_builder)

    @torch.no_grad()
    def reference_logprobs(self, batch: MicroBatch) -> Tensor:
        """Each reply token's logprob under the base model."""
        if self._frozen_copy:
            return self._frozen_copy.score(batch, self.input_builder)[0]
        # PEFT's own switch also freezes the adapter, which FSDP does not expect.
        self._scale_adapter(0)
        try:
            return self.score(batch)[0]
        finally:
            self._scale_adapter(1)

    def _load(self) -> Any:
        return load_model(self.family, self.family.name, self.device, self._settings.dtype)

    def _add_adapter(self, seed: int) -> Any:
        settings = self._settings
        layers = self.logprob_model.decoder.layers
        lora = LoraConfig(
            task_type="CAUSAL_LM",
            r=settings.lora_rank,
            lora_alpha=settings.lora_alpha,
            target_modules=_lora_pattern(self.model, layers, settings.lora_targets),
        )
        torch.manual_seed(seed)
        return get_peft_model(self.model, lora).eval()

    def _scale_adapter(self, scale: float) -> None:
        for module in self.logprob_model.modules():
            if isinstance(module, LoraLayer):
                module.set_scale("default", scale)

    def _layer_runner(self) -> LayerRunner:
        settings = self._settings
        checkpointing = settings.gradient_checkpointing
        # Full weights need the free memory for gradients, which appear only later.
        if checkpointing == "auto" and (settings.weights == "full" or self.device.type != "cuda"):
            print("gradient_checkpointing is true, since auto is only for LoRA on a CUDA device")
            checkpointing = True
        return LayerRunner(checkpointing=checkpointing, compiles=settings.compile, dtype=self.dtype)

    def _place_vision_tower(self, module: torch.nn.Module) -> None:
        """Move all that is not the language model, which may be sharded, to the device."""
        if module not in (self.logprob_model.decoder, self.logprob_model.head):
            module._apply(lambda tensor: tensor.to(self.device), recurse=False)
            for child in module.children():
                self._place_vision_tower(child)


def _lora_pattern(model: Any, layers: torch.nn.Module, targets: Sequence[str]) -> str:
    """Matches linear layers only inside `layers`. vLLM ignores an adapter on the vision tower."""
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
