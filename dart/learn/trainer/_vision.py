"""Trains the vision tower, or only its projector, with one image's activations at a time.

The decoder reads cached features, and its backward pass ends at them. Each image is then encoded
again, to carry that gradient on to the weights. Processes see unequal numbers of images, so each
has the whole tower and works alone until the optimizer step.
"""

from collections.abc import Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor, Shard, distribute_tensor
from torch.nn import Parameter
from transformers.modeling_layers import GradientCheckpointingLayer

from dart.actors import Fault
from dart.learn.trainer._layers import LayerRunner
from dart.learn.trainer._logprob_model import LogprobModel
from dart.learn.trainer._masters import dithered
from dart.learn.trainer._process_group import ProcessGroup
from dart.models import ModelFamily, VisionFamily
from dart.models._features import FeatureCache, Picture


def names_to_train(
    family: ModelFamily, model: Any, language_model: LogprobModel, part: str
) -> list[str]:
    """The names of the weights of `model` that are trained when `train.vision` is `part`."""
    if part == "frozen":
        return []
    if not isinstance(family, VisionFamily):
        raise cannot_train_vision(family, "takes only text")
    projector = torch.nn.ModuleList(family.projector(model))
    if not projector:
        raise cannot_train_vision(family, "has no family that names its projector")
    wanted = set(projector.parameters())
    if part == "full":
        wanted = set(model.parameters()) - set(language_model.parameters())
    return [name for name, weight in model.named_parameters() if weight in wanted]


def cannot_train_vision(family: ModelFamily, reason: str) -> Fault:
    """The error for a model whose `train.vision` must stay frozen."""
    return Fault(
        f'train.vision must be "frozen", since this {family.config.model_type} model {reason}.',
        retryable=False,
    )


@dataclass(frozen=True)
class _ImageInUse:
    """An image whose features are gathering a gradient."""

    features: Tensor
    pixels: Future[dict[str, Tensor]]


class TrainedFeatures(FeatureCache):
    """A feature cache whose tower learns.

    The model keeps its weights in the precision that servers use. The optimizer gets float32
    masters, which are sharded as the language model is.
    """

    def __init__(
        self,
        family: VisionFamily,
        model: Any,
        weights: dict[str, Parameter],
        language_model: LogprobModel,
        process_group: ProcessGroup,
        rng: torch.Generator | None,
    ) -> None:
        """With `rng`, the masters are dithered."""
        super().__init__(family, model)
        self._process_group = process_group
        sharded = next(language_model.parameters())
        self._mesh = sharded.device_mesh if isinstance(sharded, DTensor) else None
        self._weights = {name: weight.requires_grad_() for name, weight in weights.items()}
        self.masters = {
            name: Parameter(self._own_shard(_master_of(weight.detach(), rng)))
            for name, weight in weights.items()
        }
        self._in_use: dict[str, _ImageInUse] = {}
        self._gradients: dict[str, Tensor] = {}
        """This process's sums in float32. Empty until an image has been trained on."""
        _recompute_blocks(model, language_model)

    def get(self, picture: Picture) -> Tensor:
        """Its features, which gather a gradient in a training pass."""
        if not torch.is_grad_enabled():
            return super().get(picture)
        if picture.sha256 not in self._in_use:
            features = super().get(picture).detach().float().requires_grad_()
            pixels = self._threads.submit(self._pixels, picture)
            self._in_use[picture.sha256] = _ImageInUse(features, pixels)
        return self._in_use[picture.sha256].features

    def backward_all_but(self, pictures: Iterable[Picture]) -> None:
        """Finish with each image but `pictures`, which the next micro-batch shows again."""
        kept = {picture.sha256 for picture in pictures}
        for name in [name for name in self._in_use if name not in kept]:
            self._backward(self._in_use.pop(name))

    def reduce_gradients(self) -> None:
        """Give the masters the mean gradient of all processes, each of which must call this."""
        self.backward_all_but([])
        group = self._process_group
        # With no gradient, as against one of zero, AdamW leaves a weight as it is.
        if not group.largest(len(self._gradients)):
            return
        for name, master in self.masters.items():
            mean = group.sum(self._gradient_of(name)).div_(group.world_size)
            master.grad = self._own_shard(mean)
            del self._gradients[name]

    @torch.no_grad()
    def take_masters(self) -> None:
        """Copy the masters into the model, and forget the features of its older weights."""
        for name, weight in self._weights.items():
            rounded = self.masters[name].to(weight.dtype)
            weight.copy_(rounded.full_tensor() if isinstance(rounded, DTensor) else rounded)
        self.clear()

    def _backward(self, image: _ImageInUse) -> None:
        assert image.features.grad is not None
        features = self._family.features(self._model, image.pixels.result())
        gradients = torch.autograd.grad(
            features.float(),
            list(self._weights.values()),
            image.features.grad,
            materialize_grads=True,
        )
        for name, gradient in zip(self._weights, gradients, strict=True):
            self._gradient_of(name).add_(gradient)

    def _gradient_of(self, name: str) -> Tensor:
        if name not in self._gradients:
            self._gradients[name] = torch.zeros_like(self._weights[name], dtype=torch.float32)
        return self._gradients[name]

    def _own_shard(self, whole: Tensor) -> Tensor:
        """This process's part of a tensor that every process has."""
        if self._mesh is None:
            return whole
        return distribute_tensor(whole, self._mesh, [Shard(0)], src_data_rank=None)


def _master_of(weight: Tensor, rng: torch.Generator | None) -> Tensor:
    return dithered(weight, rng) if rng else weight.to(torch.float32, copy=True)


def _recompute_blocks(model: Any, language_model: LogprobModel) -> None:
    """Keep only the input of each of the tower's blocks, since an image has many patches."""
    outside = set(model.modules()) - set(language_model.modules())
    blocks = [module for module in outside if isinstance(module, GradientCheckpointingLayer)]
    runner = LayerRunner(checkpointing=True, compiles=False, dtype=language_model.dtype)
    runner.take_over(torch.nn.ModuleList(blocks))
