"""How the decoder's layers are run: compiled or not, and with their activations kept or not."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dart.models._agreement import objection_to

Forward = Callable[..., Tensor]
"""A layer's own `forward`, from and to hidden states shaped (1, tokens, hidden size)."""

_USABLE_SHARE = 0.9
_WORKING_LAYERS = 3
"""A recomputed layer and its backward pass need up to this many layers' worth of activations."""


class LayerRunner:
    """Stands in for the `forward` of every layer, inside FSDP's hooks.

    transformers' own checkpointing works only in training mode, which would turn dropout on.
    """

    def __init__(
        self, *, checkpointing: bool | Literal["auto"], compiles: bool, dtype: torch.dtype
    ) -> None:
        self._checkpointing = checkpointing
        self._compiler = _Compiler(dtype) if compiles else None
        self._kept_bytes_per_token = 0.0

    @property
    def notes(self) -> list[str]:
        """A line for the user about each kind of compiled pass that is switched off so far."""
        return [*filter(None, self._compiler.objections.values())] if self._compiler else []

    def take_over(self, layers: torch.nn.ModuleList) -> None:
        for index, layer in enumerate(layers):
            layer.forward = partial(self._run, layer, layer.forward, len(layers) - index)

    def _run(
        self, layer: Any, forward: Forward, layers_left: int, /, *args: Any, **kw: Any
    ) -> Tensor:
        hidden = args[0] if args else kw.pop("hidden_states")
        args = args[1:]
        if self._compiler:
            forward = self._compiler.compiled(layer, forward, hidden, *args, **kw)
        if not (self._checkpointing and torch.is_grad_enabled()):
            return forward(hidden, *args, **kw)
        if self._checkpointing != "auto" or not self._has_room(hidden, layers_left):
            output: Tensor = checkpoint(forward, hidden, *args, use_reentrant=False, **kw)
            return output
        before = torch.cuda.memory_allocated()
        output = forward(hidden, *args, **kw)
        self._kept_bytes_per_token = (torch.cuda.memory_allocated() - before) / hidden.shape[1]
        return output

    def _has_room(self, hidden: Tensor, layers_left: int) -> bool:
        """Whether this layer's activations fit, if every later layer is then recomputed."""
        activations = self._kept_bytes_per_token * hidden.shape[1]
        needed = (1 + _WORKING_LAYERS) * activations + layers_left * hidden.nbytes
        free, _ = torch.cuda.mem_get_info()
        usable = _USABLE_SHARE * (free + torch.cuda.memory_reserved())
        return torch.cuda.memory_allocated() + needed < usable


class _Compiler:
    """One compiled graph serves every layer and every length."""

    def __init__(self, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._call = torch.compile(_call, dynamic=True)
        self.objections: dict[tuple[object, ...], str] = {}
        """For each kind of pass that has come, why it is switched off. Empty if it is on."""

    def compiled(
        self, layer: Any, plain: Forward, hidden: Tensor, *args: Any, **kw: Any
    ) -> Forward:
        """`plain` compiled, if the two agree. Each kind of pass is checked when it first comes."""
        fast = partial(self._call, plain)
        trains = torch.is_grad_enabled()
        is_masked = kw.get("attention_mask") is not None
        kind = (type(layer), trains, is_masked)
        if kind not in self.objections:
            name = f"torch.compile for {'training' if trains else 'scoring'}"
            self.objections[kind] = objection_to(
                name + (" with a mask" if is_masked else ""),
                fast=partial(_effects, layer, fast, hidden, *args, **kw),
                plain=partial(_effects, layer, plain, hidden, *args, **kw),
                dtype=self._dtype,
            )
        return plain if self.objections[kind] else fast


def _call(forward: Forward, *args: Any, **kw: Any) -> Tensor:
    return forward(*args, **kw)


def _effects(layer: Any, forward: Forward, hidden: Tensor, *args: Any, **kw: Any) -> list[Tensor]:
    """What a layer adds to the hidden states and, in training, the gradients of that."""
    hidden = hidden.detach().requires_grad_(hidden.requires_grad)
    added = forward(hidden, *args, **kw) - hidden
    if not torch.is_grad_enabled():
        return [added]
    trained = [parameter for parameter in layer.parameters() if parameter.requires_grad]
    of_hidden, *of_weights = torch.autograd.grad(
        added, [hidden, *trained], grad_outputs=hidden.detach(), materialize_grads=True
    )
    return [added.detach(), of_hidden, torch.cat([one.flatten() for one in of_weights])]
