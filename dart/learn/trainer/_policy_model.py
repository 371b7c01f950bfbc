"""The model that is trained, and the reference model that the KL term compares it with."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from torch import Tensor

from dart._support.environment import host_memory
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
from dart.models._load import compute_dtype, find_family, load_model
from dart.models._probes import refusing
from dart.sizing import GIB, ModelSize, shards

_HOST_SHARE_FOR_IMAGES = 1 / 8


class PolicyModel:
    """The policy on this process's device, with an adapter or with its full weights trainable."""

    def __init__(self, request: Load, process_group: ProcessGroup) -> None:
        self._settings = settings = request.settings
        on_gpus = settings.gpus and settings.device == "auto"
        self.device = process_group.device("cuda" if on_gpus else settings.device)
        self.family = find_family(
            request.model, request.image_settings, request.family, request.config_file
        )
        self.dtype = compute_dtype(self.device, settings.dtype)
        self.model = self._load(request.model)
        self.chat = Chat(self.family, self.model)
        with refusing(self.family, "finding its layers"):
            self.logprob_model = LogprobModel(self.family, self.model, self.device, self.dtype)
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

        self.is_sharded = process_group.world_size > 1 and self._should_shard(process_group)
        rng = self._dithering_rng(request.seed)
        self.logprob_model.place(process_group.world_size if self.is_sharded else 1, rng)
        self._place_vision_tower(self.model, self.logprob_model)
        self.input_builder = InputBuilder(self.family, self.model)
        self.paths = choose_paths(self.logprob_model, self.input_builder, process_group)
        self._runner = self._layer_runner()
        self._runner.take_over(layers)
        self.vision: TrainedFeatures | None = None
        """The feature cache, if the vision tower or its projector is trained."""
        if vision_names:
            self._train_vision(vision_names, process_group, rng)
        if self.input_builder.features:
            self.input_builder.features.room = self._room_for_images()
        self._reference_inputs = self.input_builder
        self._reference_adapter: EarlierAdapter | None = None
        self._models = [self.model]
        if settings.weights == "full" and settings.kl:
            reference = request.reference or request.model
            self._frozen_copy = self._load_frozen_copy(reference, process_group.world_size)
        elif self.adapter and request.reference:
            self._reference_adapter = EarlierAdapter(Path(request.reference), self.trained())

    @property
    def notes(self) -> list[str]:
        """Lines for the user, about what is trained and what is switched off so far."""
        of_paths = [*self.logprob_model.notes, *self.paths.notes, *self._runner.notes]
        return [*self.family.notes, *self._reach, *of_paths]

    @property
    def has_reference(self) -> bool:
        """Whether `reference_logprobs` can be called. Full weights need a KL term for that."""
        return self.adapter is not None or self._frozen_copy is not None

    def trained(self) -> dict[str, torch.nn.Parameter]:
        """The trained parameters, by the names that checkpoints store them under."""
        model = self.adapter or self.model
        trained = {name: one for name, one in model.named_parameters() if one.requires_grad}
        return trained | self.vision.masters if self.vision else trained

    def tensors(self) -> Iterator[Tensor]:
        """Every weight that it keeps, the reference's too."""
        for model in self._models:
            yield from model.parameters()
        yield from self.trained().values()
        if self._reference_adapter:
            yield from self._reference_adapter.spare

    def make_current(self) -> None:
        """Have the calling thread use this model's GPU."""
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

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
        return load_model(self.family, name, self.device, self._settings.dtype, may_stay_wide=True)

    def _should_shard(self, process_group: ProcessGroup) -> bool:
        """On the CPU, "auto" shards, since several processes there only rehearse for GPUs."""
        free = torch.cuda.mem_get_info(self.device)[0] if self.device.type == "cuda" else 0
        least_free = -process_group.largest(-free)
        is_sharded = shards(ModelSize.of(self.family.config.to_dict()), self._settings, least_free)
        print("the model is sharded" if is_sharded else "each process has the whole model")
        return is_sharded

    def _dithering_rng(self, seed: int) -> torch.Generator | None:
        """None unless the trained weights are served in bfloat16. An adapter's are not."""
        if self.adapter or self.dtype == torch.float32:
            return None
        return torch.Generator(self.device).manual_seed(seed)

    def _room_for_images(self) -> float:
        if self._settings.image_cache_gib:
            return self._settings.image_cache_gib * GIB
        return _HOST_SHARE_FOR_IMAGES * host_memory() / self._settings.processes

    def _load_frozen_copy(self, name: str, world_size: int) -> LogprobModel:
        model = self._load(name)
        self._models.append(model)
        copy = LogprobModel(self.family, model, self.device, self.dtype)
        copy.place(world_size)
        # Otherwise it takes its images' features from the policy's tower, which never changes.
        if self.paths.is_plain or self.vision:
            self._place_vision_tower(model, copy)
            self._reference_inputs = InputBuilder(self.family, model)
        return copy

    def _train_vision(
        self, names: Sequence[str], process_group: ProcessGroup, rng: torch.Generator | None
    ) -> None:
        assert isinstance(self.family, VisionFamily)
        assert self.adapter is None, "the config refuses train.vision with LoRA"
        if self.paths.is_plain:
            raise cannot_train_vision(self.family, "takes the learner's plain path")
        weights = {name: self.model.get_parameter(name) for name in names}
        self.vision = TrainedFeatures(
            self.family, self.model, weights, self.logprob_model, process_group, rng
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
            for weight in module.parameters(recurse=False):
                weight.data = language_model.frozen(weight)
            module._apply(lambda tensor: tensor.to(self.device), recurse=False)
            for child in module.children():
                self._place_vision_tower(child, language_model)
