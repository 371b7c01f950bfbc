"""The fused kernels that transformers takes for recurrent layers, wherever they are installed."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from dart.models._agreement import objection_to

_Noise = Callable[..., Tensor]
_TOKENS = 160  # more than two of the delta rule's chunks


def _delta_rule(kernel: Any, noise: _Noise) -> Tensor:
    queries, keys, values = (noise(1, _TOKENS, 2, 128) for _ in range(3))
    decay = -noise(1, _TOKENS, 2).float().sigmoid() / 8
    beta = noise(1, _TOKENS, 2).sigmoid()
    output: Tensor = kernel(
        queries, keys, values, g=decay, beta=beta, use_qk_l2norm_in_kernel=True
    )[0]
    return output


def _convolution(kernel: Any, noise: _Noise) -> Tensor:
    output: Tensor = kernel(noise(1, 64, _TOKENS), noise(64, 4), None, activation="silu")
    return output


@dataclass(frozen=True)
class _Kernel:
    function: str
    """Its name in a model's file in transformers, where it wraps a plain version."""
    module: str
    distribution: str
    call: Callable[[Any, _Noise], Tensor]


_KERNELS = (
    _Kernel("torch_chunk_gated_delta_rule", "fla", "flash-linear-attention", _delta_rule),
    _Kernel("causal_conv1d_fn", "causal_conv1d", "causal-conv1d", _convolution),
)


def check_kernels(
    recurrent_modules: Iterable[torch.nn.Module], device: torch.device, dtype: torch.dtype
) -> list[str]:
    """Switch off each kernel that disagrees with plain torch. Gives lines for the user."""
    notes = []
    for file in {sys.modules[type(module).__module__] for module in recurrent_modules}:
        for kernel in _KERNELS:
            if not hasattr(file, kernel.function):
                continue
            if importlib.util.find_spec(kernel.module):
                notes.append(_check(file, kernel, device, dtype))
            elif device.type == "cuda":
                notes.append(f"Recurrent layers are slower without {kernel.distribution}.")
    return [note for note in notes if note]


def _check(file: Any, kernel: _Kernel, device: torch.device, dtype: torch.dtype) -> str:
    fast = getattr(file, kernel.function)
    plain = inspect.unwrap(fast)
    objection = objection_to(
        f"The kernel of {kernel.distribution}",
        fast=partial(_output_and_gradients, kernel, fast, device, dtype),
        plain=partial(_output_and_gradients, kernel, plain, device, dtype),
        dtype=dtype,
    )
    if objection:
        setattr(file, kernel.function, plain)
    return objection


@torch.enable_grad()
def _output_and_gradients(
    kernel: _Kernel, function: Any, device: torch.device, dtype: torch.dtype
) -> list[Tensor]:
    rng = torch.Generator().manual_seed(0)
    inputs: list[Tensor] = []

    def noise(*shape: int) -> Tensor:
        inputs.append(torch.randn(shape, generator=rng).to(device, dtype).requires_grad_())
        return inputs[-1]

    output = kernel.call(function, noise)
    return [output.detach(), *torch.autograd.grad(output, inputs, output.detach())]
