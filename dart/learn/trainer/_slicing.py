"""An MLP in slices of tokens, so that its wide activations never exist for a whole sequence.

Checkpointing each slice inside a checkpointed layer would compute the MLP three times. Here it is
computed twice, as without slices: once in the forward pass, and once for its gradients.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Forward = Callable[[Tensor], Tensor]


@torch.compiler.disable  # type: ignore[untyped-decorator]
def in_slices(mlp: Forward, weights: Sequence[Tensor], hidden: Tensor, tokens: int) -> Tensor:
    """`mlp(hidden)`, for `hidden` shaped (1, tokens, hidden size). `weights` are the trained ones.

    A checkpointed layer is recomputed only up to the last tensor that it saves. So the input is
    saved in one step and the output is computed in the next, which a recomputation can leave out.
    """
    anchor = None
    if torch.is_grad_enabled():
        anchor = _Gradients.apply(mlp, tokens, hidden, *weights)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        output = torch.cat([mlp(piece) for piece in hidden.split(tokens, 1)], 1)
    if anchor is not None:
        output = _Attach.apply(anchor, output)  # type: ignore[no-untyped-call]
    return output


class _Gradients(torch.autograd.Function):
    """Saves the MLP's input, and later turns its output's gradient into all others."""

    @staticmethod
    def forward(context: Any, mlp: Forward, tokens: int, hidden: Tensor, *weights: Tensor) -> Any:
        context.mlp = mlp
        context.tokens = tokens
        context.weights = weights
        context.casts = torch.is_autocast_enabled(hidden.device.type)
        context.save_for_backward(hidden)
        return hidden.new_zeros(()).expand_as(hidden)  # it takes no memory

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        [hidden] = context.saved_tensors
        weights = context.weights
        of_hidden = torch.empty_like(hidden)
        of_weights = [torch.zeros_like(weight, dtype=torch.float32) for weight in weights]
        for start in range(0, hidden.shape[1], context.tokens):
            rows = slice(start, start + context.tokens)
            piece = hidden[:, rows].detach().requires_grad_()
            casting = torch.autocast(hidden.device.type, torch.bfloat16, enabled=context.casts)
            with torch.enable_grad(), casting:
                output = context.mlp(piece)
            of_piece, *found = torch.autograd.grad(
                output, [piece, *weights], gradients[0][:, rows], materialize_grads=True
            )
            of_hidden[:, rows] = of_piece
            for total, one in zip(of_weights, found, strict=True):
                total += one
        return None, None, of_hidden, *of_weights


class _Attach(torch.autograd.Function):
    """Has the value of `output`, and hands its gradient to `anchor`."""

    @staticmethod
    def forward(context: Any, anchor: Tensor, output: Tensor) -> Tensor:
        return output

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None
