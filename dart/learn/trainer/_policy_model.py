"""The model that is trained, and the reference model that the KL term compares it with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from dart.learn._requests import Load
from dart.learn.trainer._layers import LayerRunner
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._lora import add_adapter, describe_reach
from dart.learn.trainer._packing import MicroBatch
from dart.learn.trainer._paths import choose_paths
from dart.learn.trainer._process_group import ProcessGroup
from dart.learn.trainer._state import EarlierAdapter
from dart.learn.trainer._vision import TrainedFeatures, cannot_train_vision, names_to_train
from dart.models import VisionFamily
from dart.models._chat import Chat
from dart.models._features import Picture
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model
from dart.models._probes import refusing


class PolicyModel:
    """The policy on this process's device, with an adapter or with its full weights trainable."""

    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        self._settings = settings = request.settings
        on_gpus = settings.gpus and settings.device == "auto"
        self.device = process_group.device("cuda" if on_gpus else settings.device)
        self.family = find_family(
            request.model, request.image_settings, request.family, request.config_file
        )
        self.model = self._load(request.model)
        self.dtype: torch.dtype = self.model.dtype
        self.chat = Chat(self.family, self.model)
        with refusing(self.family, "finding its layers"):
            self.logprob_model = LogprobModel(self.family, self.model, self.device)
            layers = self.logprob_model.layers
        vision_names = names_to_train(self.family, self.model, self.logprob_model, settings.vision)
        self._reach: list[str] = []

        self.adapter: Any = None
        self._frozen_copy: LogprobModel | None = None
        if settings.weights == "lora":
            with refusing(self.family, "adding a LoRA adapter"):
                self.adapter = add_adapter(self.family, self.model, layers, request)
            self._reach = [describe_reach(self.adapter, layers, settings.lora_targets)]
        else:
            self.logprob_model.requires_grad_(True)

        self.logprob_model.place(process_group.world_size)
        self._place_vision_tower(self.model, self.logprob_model)
        self.input_builder = InputBuilder(self.family, self.model)
        self.paths = choose_paths(self.logprob_model, self.input_builder, process_group)
        self._runner = self._layer_runner()
        self._runner.take_over(layers)
        self.vision: TrainedFeatures | None = None
        """The feature cache, if the vision tower or its projector is trained."""
        if vision_names:
            self._train_vision(vision_names, process_group)
        self._reference_inputs = self.input_builder
        self._reference_adapter: EarlierAdapter | None = None
        if settings.weights == "full" and settings.kl:
            reference = request.reference or request.model
            self._frozen_copy = self._load_frozen_copy(reference, process_group.world_size)
        elif self.adapter and request.reference:
            self._reference_adapter = EarlierAdapter(Path(request.reference), self.trained())

    @property
    def notes(self) -> list[str]:
        """Lines for the user, about what is trained and what is switched off so far."""
        return [*self.family.notes, *self._reach, *self.paths.notes, *self._runner.notes]

    @property
    def has_reference(self) -> bool:
        """Whether `reference_logprobs` can be called. Full weights need a KL term for that."""
        return self.adapter is not None or self._frozen_copy is not None

    def trained(self) -> dict[str, torch.nn.Parameter]:
        """The trained parameters, by the names that checkpoints store them under."""
        model = self.adapter or self.model
        trained = {name: one for name, one in model.named_parameters() if one.requires_grad}
        return trained | self.vision.masters if self.vision else trained

    def prefetch(self, pictures: Sequence[Picture]) -> None:
        """Have threads decode the images that will soon be encoded."""
        for input_builder in {self.input_builder, self._reference_inputs}:
            if input_builder.features and not self.paths.is_plain:
                input_builder.features.prefetch(pictures)

    def score(self, batch: MicroBatch) -> tuple[Tensor, Tensor]:
        """Each reply token's logprob, and the entropy there. Both are shaped (reply tokens,)."""
        return self.logprob_model.score(batch, self.input_builder, is_plain=self.paths.is_plain)

    @torch.no_grad()
    def reference_logprobs(self, batch: MicroBatch) -> Tensor:
        """Each reply token's logprob under the weights that RL started with."""
        if self._frozen_copy:
            is_plain = self.paths.is_plain
            return self._frozen_copy.score(batch, self._reference_inputs, is_plain=is_plain)[0]
        if self._reference_adapter:
            with self._reference_adapter.swapped_in():
                return self.score(batch)[0]
        # PEFT's own switch also freezes the adapter, which FSDP does not expect.
        self._scale_adapter(0)
        try:
            return self.score(batch)[0]
        finally:
            self._scale_adapter(1)

    def _load(self, name: str) -> Any:
        return load_model(self.family, name, self.device, self._settings.dtype)

    def _load_frozen_copy(self, name: str, world_size: int) -> LogprobModel:
        model = self._load(name)
        copy = LogprobModel(self.family, model, self.device)
        copy.place(world_size)
        # Otherwise it takes its images' features from the policy's tower, which never changes.
        if self.paths.is_plain or self.vision:
            self._place_vision_tower(model, copy)
            self._reference_inputs = InputBuilder(self.family, model)
        return copy

    def _train_vision(self, names: Sequence[str], process_group: ProcessGroup) -> None:
        assert isinstance(self.family, VisionFamily)
        assert self.adapter is None, "the config refuses train.vision with LoRA"
        if self.paths.is_plain:
            raise cannot_train_vision(self.family, "takes the learner's plain path")
        weights = {name: self.model.get_parameter(name) for name in names}
        self.vision = TrainedFeatures(
            self.family, self.model, weights, self.logprob_model, process_group
        )
        self.input_builder.features = self.vision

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

    def _place_vision_tower(self, module: torch.nn.Module, language_model: LogprobModel) -> None:
        """Move all that is not the language model, which may be sharded, to the device."""
        if module not in (language_model.decoder, language_model.head):
            module._apply(lambda tensor: tensor.to(self.device), recurse=False)
            for child in module.children():
                self._place_vision_tower(child, language_model)
