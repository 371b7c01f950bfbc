"""torch multiplies float32 with MKL, which is slow on few rows and on AMD processors."""

import platform
from typing import Any

import torch
from torch import Tensor

_LINEAR: Any = getattr(torch.ops.mkldnn, "_linear_pointwise", None)


def use_onednn(model: torch.nn.Module) -> None:
    """Have the model's linear layers use oneDNN, where torch has it."""
    if _LINEAR is None or platform.machine() != "x86_64":
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear:
            layer.__class__ = _OneDnnLinear


class _OneDnnLinear(torch.nn.Linear):
    def forward(self, inputs: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return _LINEAR(inputs, self.weight, self.bias, "none", [], "")
        if self.weight.requires_grad:
            return super().forward(inputs)
        return _FrozenLinear.apply(inputs, self.weight, self.bias)  # type: ignore[no-untyped-call]


class _FrozenLinear(torch.autograd.Function):
    """oneDNN's product has no gradient of its own. A frozen layer needs only its input's."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Any:
        context.save_for_backward(weight)
        return _LINEAR(inputs, weight, bias, "none", [], "")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        [weight] = context.saved_tensors
        return _LINEAR(gradients[0].contiguous(), weight.T, None, "none", [], ""), None, None
