"""Cutting and joining the layers of a cache of transformers, without changing the originals.

A layer of attention holds keys and values, shaped (batch, heads, tokens, width). A recurrent or
convolutional layer holds states, shaped (batch, ...), which sum up all the tokens so far.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

Layers = list[Any]

_BY_TOKEN = ("keys", "values")
_STATES = ("conv_states", "recurrent_states")
_Combine = Callable[[list[Tensor]], Tensor]


def cache_of(layers: Layers, config: Any) -> Any:
    """A cache that goes on from a copy of `layers`, or an empty one."""
    cache: Any = DynamicCache(config=config)
    if layers:
        cache.layers = _combined([layers], lambda ones: ones[0], torch.cat)
        return cache
    # A window's layer forgets the tokens that a prefix needs. The mask applies the window anyway.
    cache.layers = [
        DynamicLayer() if type(layer) is DynamicSlidingWindowLayer else layer
        for layer in cache.layers
    ]
    return cache


def is_recurrent(layers: Layers) -> bool:
    """Whether they hold a state, which cannot be taken back to an earlier token."""
    return any(hasattr(layer, name) for layer in layers for name in _STATES)


def first_tokens(layers: Layers, count: int) -> Layers:
    """The cache of a prefix. For recurrent layers, `count` must be all of their tokens."""
    return _combined([layers], lambda ones: ones[0][:, :, :count], lambda ones: ones[0])


def select_rows(layers: Layers, rows: list[int]) -> Layers:
    """The cache of some rows of a batch."""
    return _combined([layers], lambda ones: ones[0][rows], lambda ones: ones[0][rows])


def stack(blocks: Sequence[Layers], width: int) -> Layers:
    """One batch of all the rows in `blocks`, padded on the left to `width` tokens."""

    def padded(tensors: list[Tensor]) -> Tensor:
        # Negative padding crops the columns that only departed rows used.
        return torch.cat([pad(one, (0, 0, width - one.shape[2], 0)) for one in tensors])

    layers = _combined(blocks, padded, torch.cat)
    for layer in layers:
        if hasattr(layer, "cumulative_length_linear"):
            layer.cumulative_length_linear.fill_(width)
    return layers


def size_of(layers: Layers) -> int:
    """Count the bytes of their tensors."""
    return sum(tensor.nbytes for layer in layers for tensor in _tensors(vars(layer)))


def _tensors(fields: Mapping[Any, Any]) -> Iterator[Tensor]:
    for value in fields.values():
        if isinstance(value, dict):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value


def _combined(blocks: Sequence[Layers], by_token: _Combine, states: _Combine) -> Layers:
    """New layers, each of whose tensors is made from that tensor in every block."""
    layers = []
    for sources in zip(*blocks, strict=True):
        layer = copy.copy(sources[0])
        for name, value in vars(sources[0]).items():
            values = [getattr(source, name) for source in sources]
            if name in _BY_TOKEN + _STATES:
                setattr(layer, name, _each(values, by_token if name in _BY_TOKEN else states))
            elif isinstance(value, dict | Tensor):  # counters and flags, which change in place
                setattr(layer, name, value.copy() if isinstance(value, dict) else value.clone())
        layers.append(layer)
    return layers


def _each(values: list[Any], combine: _Combine) -> Any:
    if isinstance(values[0], dict):
        return {key: _each([one[key] for one in values], combine) for key in values[0]}
    return None if values[0] is None else combine(values)
