"""How the decoder's layers are run: compiled or not, and with their activations kept or not."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from dart.learn.trainer._slicing import in_slices
from dart.models._agreement import objection_to

Forward = Callable[..., Tensor]
"""A layer's or an MLP's own `forward`, from and to states shaped (1, tokens, hidden size)."""
Checkpointing = bool | Literal["auto", "offload"]

_USABLE_SHARE = 0.9
_WORKING_LAYERS = 3
"""A recomputed layer and its backward pass need up to this many layers' worth of activations."""
_FIRST_GUESS = 48
"""Until a layer's activations are measured, they are taken to be this many times its input."""
_GRAPHS = 64
"""Kinds of layer, of pass and of length each compile anew. Past torch's own 8, none would."""
_SLICE_TOKENS = 4096
_PROBE_TOKENS = 48


class LayerRunner:
    """Stands in for the `forward` of every layer, inside FSDP's hooks.

    transformers' own checkpointing works only in training mode, which would turn dropout on.
    """

    def __init__(self, *, checkpointing: Checkpointing, compiles: bool, dtype: torch.dtype) -> None:
        self._checkpointing = checkpointing
        self._dtype = dtype
        self._compiled = torch.compile(_call, dynamic=True) if compiles else None
        """Layers of one kind share their graphs, which take any length."""
        self._objections: dict[tuple[object, ...], str] = {}
        """For each kind of faster pass that has come, why it is switched off. Empty if it is on."""
        self._kept_bytes_per_token = 0.0
        self._is_sliceable: dict[type, bool] = {}
        self._layers: set[torch.nn.Module] = set()

    @property
    def notes(self) -> list[str]:
        """A line for the user about each kind of faster pass that is switched off so far."""
        return [*dict.fromkeys(filter(None, self._objections.values()))]

    def take_over(self, layers: torch.nn.ModuleList) -> None:
        self._layers.update(layers)
        for index, layer in enumerate(layers):
            layer.forward = partial(self._run, layer, layer.forward, len(layers) - index)

    def _run(
        self, layer: Any, forward: Forward, layers_left: int, /, *args: Any, **kw: Any
    ) -> Tensor:
        hidden = args[0] if args else kw.pop("hidden_states")
        args = args[1:]
        trains = torch.is_grad_enabled()
        keeps = trains and self._keeps_activations(hidden, layers_left)
        forward = self._maybe_compiled(layer, forward, hidden, *args, **kw)
        if keeps:
            return self._measured(forward, hidden, *args, **kw)
        forward = self._maybe_sliced(layer, forward, hidden)
        if not trains:
            return forward(hidden, *args, **kw)
        with self._place_for_inputs(hidden):
            output: Tensor = checkpoint(forward, hidden, *args, use_reentrant=False, **kw)
        return output

    def _keeps_activations(self, hidden: Tensor, layers_left: int) -> bool:
        """Under "auto" it does if they fit, given that every later layer is then recomputed."""
        if self._checkpointing != "auto":
            return not self._checkpointing
        activations = self._kept_bytes_per_token * hidden.shape[1] or _FIRST_GUESS * hidden.nbytes
        needed = (1 + _WORKING_LAYERS) * activations + layers_left * hidden.nbytes
        free, _ = torch.cuda.mem_get_info()
        usable = _USABLE_SHARE * (free + torch.cuda.memory_reserved())
        return torch.cuda.memory_allocated() + needed < usable

    def _measured(self, forward: Forward, hidden: Tensor, *args: Any, **kw: Any) -> Tensor:
        """Run a layer that keeps its activations, and note their size if "auto" needs it."""
        if self._checkpointing != "auto":
            return forward(hidden, *args, **kw)
        before = torch.cuda.memory_allocated()
        output = forward(hidden, *args, **kw)
        self._kept_bytes_per_token = (torch.cuda.memory_allocated() - before) / hidden.shape[1]
        return output

    def _place_for_inputs(self, hidden: Tensor) -> AbstractContextManager[object]:
        """Where a recomputed layer's input waits for the backward pass."""
        if self._checkpointing != "offload":
            return nullcontext()
        return torch.autograd.graph.save_on_cpu(pin_memory=hidden.is_cuda)

    def _maybe_sliced(self, layer: Any, forward: Forward, hidden: Tensor) -> Forward:
        """`forward` with the layer's MLP in slices, if the sequence is long and that agrees."""
        mlp = getattr(layer, "mlp", None)
        if mlp is None or hidden.dim() != 3 or hidden.shape[1] <= _SLICE_TOKENS:
            return forward
        weights = _trained_weights(mlp)
        probe = hidden[:, :_PROBE_TOKENS]
        if type(mlp) not in self._is_sliceable:
            self._is_sliceable[type(mlp)] = _maps_states_to_states(mlp, probe)
        if not self._is_sliceable[type(mlp)]:
            return forward
        trial = partial(in_slices, mlp.forward, weights, tokens=_PROBE_TOKENS // 3)
        if not self._agrees("Slicing the MLP", mlp, trial, mlp.forward, probe):
            return forward
        one_slice = self._maybe_compiled(mlp, mlp.forward, hidden[:, :_SLICE_TOKENS])
        sliced = partial(in_slices, one_slice, weights, tokens=_SLICE_TOKENS)
        return partial(_with_forward_of, mlp, sliced, forward)

    def _maybe_compiled(
        self, module: Any, plain: Forward, hidden: Tensor, *args: Any, **kw: Any
    ) -> Forward:
        if self._compiled is None:
            return plain
        fast = partial(_with_many_graphs, self._compiled, plain)
        name = f"torch.compile for {'training' if torch.is_grad_enabled() else 'scoring'}"
        if kw.get("attention_mask") is not None:
            name += " with a mask"
        # The check keeps all activations of the plain pass, which a long MLP has no room for.
        checked = [self._maybe_sliced(module, one, hidden) for one in (fast, plain)]
        return fast if self._agrees(name, module, *checked, hidden, *args, **kw) else plain

    def _agrees(self, name: str, module: Any, /, *call: Any, **kw: Any) -> bool:
        """`call` is a fast `forward`, a plain one and their inputs. Each kind is checked once."""
        fast, plain, *inputs = call
        kind = (name, torch.is_grad_enabled(), type(module), *map(type, module.children()))
        if kind not in self._objections:
            if module in self._layers:
                fast = partial(_less_its_input, fast)
                plain = partial(_less_its_input, plain)
            self._objections[kind] = objection_to(
                name,
                fast=partial(_effects, module, fast, *inputs, **kw),
                plain=partial(_effects, module, plain, *inputs, **kw),
                dtype=self._dtype,
            )
        return not self._objections[kind]


def _call(forward: Forward, *args: Any, **kw: Any) -> Tensor:
    return forward(*args, **kw)


def _with_many_graphs(compiled: Forward, /, *args: Any, **kw: Any) -> Tensor:
    with torch._dynamo.config.patch(recompile_limit=_GRAPHS):
        return compiled(*args, **kw)


@torch.no_grad()
def _maps_states_to_states(mlp: Any, probe: Tensor) -> bool:
    """Some MLPs take more, such as the residual, or give more, such as a router's scores."""
    parameters = inspect.signature(mlp.forward).parameters
    return len(parameters) == 1 and getattr(mlp.forward(probe), "shape", None) == probe.shape


def _with_forward_of(mlp: Any, sliced: Forward, forward: Forward, *args: Any, **kw: Any) -> Tensor:
    """Call a layer's `forward`, with `sliced` in place of its MLP's own."""
    own = mlp.forward
    mlp.forward = sliced
    try:
        return forward(*args, **kw)
    finally:
        mlp.forward = own


def _less_its_input(forward: Forward, hidden: Tensor, *args: Any, **kw: Any) -> Tensor:
    """A layer's output includes its input, which would hide a difference in the rest."""
    return forward(hidden, *args, **kw) - hidden


def _trained_weights(module: torch.nn.Module) -> list[Tensor]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _effects(module: Any, forward: Forward, hidden: Tensor, *args: Any, **kw: Any) -> list[Tensor]:
    """What `forward` adds to the hidden states and, in training, the gradients of that."""
    trains = torch.is_grad_enabled()
    hidden = hidden.detach().requires_grad_(trains)
    added = forward(hidden, *args, **kw)
    if not trains:
        return [added]
    of_hidden, *of_weights = torch.autograd.grad(
        added, [hidden, *_trained_weights(module)], hidden.detach(), materialize_grads=True
    )
    flat = [torch.cat([one.flatten() for one in of_weights])] if of_weights else []
    return [added.detach(), of_hidden, *flat]
