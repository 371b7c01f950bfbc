"""torch multiplies float32 with MKL, which is slow on few rows and on AMD processors."""

import platform
from functools import partial
from typing import Any

import torch
from torch import Tensor

_LINEAR: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def use_onednn(model: torch.nn.Module) -> None:
    if _LINEAR is not None and platform.machine() == "x86_64":
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = partial(_forward, layer)  # type: ignore[method-assign]


def _forward(layer: torch.nn.Linear, inputs: Tensor) -> Any:
    if not torch.is_grad_enabled():
        return _LINEAR(inputs, layer.weight, layer.bias, "none", [], "")
    if layer.weight.requires_grad:
        return torch.nn.functional.linear(inputs, layer.weight, layer.bias)
    return _FrozenLinear.apply(inputs, layer.weight, layer.bias)  # type: ignore[no-untyped-call]


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(weight)
        return _LINEAR(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        [weight] = context.saved_tensors
        return _LINEAR(gradients[0].contiguous(), weight.T, None, "none", [], ""), None, None
