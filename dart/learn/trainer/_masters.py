"""The float32 copies that the optimizer changes, of weights that are used in bfloat16."""

import torch
from torch import Tensor

_LOW_BITS = 0xFFFF
"""Those of a float32 that bfloat16 lacks."""
_HALF_CELL = 0x7FFF


def dithered(weight: Tensor, rng: torch.Generator) -> Tensor:
    """A float32 copy of `weight` that rounds to the same bfloat16 values.

    A value that bfloat16 holds exactly lies in the middle of its rounding cell, so no small update
    would change what it rounds to. Such values move to a random place in their cell, as true
    float32 weights have. An update then crosses a cell's edge with a chance in proportion to it.
    """
    master = weight.to(torch.float32, copy=True).contiguous()
    bits = master.view(torch.int32)
    is_centred = (bits & _LOW_BITS == 0) & master.isfinite() & (master != 0)
    offsets = torch.empty_like(bits).random_(-_HALF_CELL, _HALF_CELL + 1, generator=rng)
    bits += offsets.mul_(is_centred)
    return master
