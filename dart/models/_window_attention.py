"""Qwen2.5-VL's vision tower, with all the windows of one size in one attention call.

Without the flash-attn package, transformers makes one call for each window of each block, which
is about 5,000 for a 1080p screenshot. An image has windows of at most four sizes, so sorting its
patches by their window's size needs at most four calls a block, and no mask.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

Batches = list[tuple[int, int]]
"""Runs of patches that attend among themselves: (number of windows, patches in each)."""


@dataclass(frozen=True)
class _Sizes:
    """What the geometry needs of a tower, so that its cache holds no weights."""

    merge: int
    """Patches on the side of one image token."""
    window: int
    """Patches on the side of one window."""
    head: int
    theta: float
    device: torch.device

    @classmethod
    def of(cls, tower: Any) -> "_Sizes":
        config = tower.config
        return cls(
            merge=config.spatial_merge_size,
            window=config.window_size // config.patch_size,
            head=config.hidden_size // config.num_heads,
            theta=config.rope_parameters["rope_theta"],
            device=tower.device,
        )


@dataclass(frozen=True)
class _Geometry:
    """What depends only on an image's size."""

    order: Tensor
    """The patches' indices, window by window. Shaped (patches,)."""
    inverse_order: Tensor
    windows: Batches
    cos: Tensor
    """With `sin`, the rotary embedding in that order. Shaped (patches, 1, head size)."""
    sin: Tensor


def encode_in_windows(tower: Any, pixels: Mapping[str, Tensor]) -> Tensor:
    """One image's embeddings, shaped (image tokens, hidden size). It never waits for the GPU."""
    _, height, width = pixels["image_grid_thw"][0].tolist()
    geometry = _geometry(height, width, _Sizes.of(tower))
    patches = pixels["pixel_values"].to(tower.device, non_blocking=True).to(tower.dtype)

    # The convolution's stride is its size, so it is a matrix product, which is much faster.
    hidden = linear(patches[geometry.order], tower.patch_embed.proj.weight.flatten(1))
    whole_image = [(1, height * width)]
    for number, block in enumerate(tower.blocks):
        batches = whole_image if number in tower.fullatt_block_indexes else geometry.windows
        if torch.is_grad_enabled():  # a tower in training keeps only each block's input
            hidden = checkpoint(_block, block, hidden, geometry, batches, use_reentrant=False)
        else:
            hidden = _block(block, hidden, geometry, batches)
    merged: Tensor = tower.merger(hidden[geometry.inverse_order])
    return merged


def _block(block: Any, hidden: Tensor, geometry: _Geometry, batches: Batches) -> Tensor:
    queries, keys, values = _project(block, hidden, geometry.cos, geometry.sin)
    return _finish(block, hidden, _attend(queries, keys, values, batches))


def _project(block: Any, hidden: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """From (patches, width) to queries, keys and values, each (patches, heads, head size)."""
    projected = block.attn.qkv(block.norm1(hidden))
    queries, keys, values = projected.unflatten(1, (3, block.attn.num_heads, -1)).unbind(1)
    return _rotate(queries, cos, sin), _rotate(keys, cos, sin), values


def _rotate(vectors: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = vectors.chunk(2, -1)
    turned = torch.cat([-second, first], -1)
    return torch.addcmul(vectors * cos, turned, sin).to(vectors.dtype)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, batches: Batches) -> Tensor:
    """From three of (patches, heads, head size) to (patches, width)."""
    outputs = []
    start = 0
    for windows, size in batches:
        end = start + windows * size
        inputs = [
            tensor[start:end].unflatten(0, (windows, size)).transpose(1, 2)
            for tensor in (queries, keys, values)
        ]  # each (windows, heads, size, head size)
        output = scaled_dot_product_attention(inputs[0], inputs[1], inputs[2])
        outputs.append(output.transpose(1, 2).reshape(windows * size, -1))
        start = end
    return torch.cat(outputs)


def _finish(block: Any, hidden: Tensor, attended: Tensor) -> Tensor:
    """The rest of a block after its attention. All are shaped (patches, width)."""
    hidden = hidden + block.attn.proj(attended)
    result: Tensor = hidden + block.mlp(block.norm2(hidden))
    return result


@lru_cache(maxsize=8)
def _geometry(height: int, width: int, tower: _Sizes) -> _Geometry:
    rows, columns = _patch_coordinates(height, width, tower.merge)
    window = (rows // tower.window) * width + columns // tower.window
    window_size = window.bincount()[window]
    order = (window_size * height * width + window).argsort(stable=True)
    sizes, patch_counts = window_size.unique(return_counts=True)
    windows = list(zip((patch_counts // sizes).tolist(), sizes.tolist(), strict=True))

    # Half of each head's frequencies turn with the row, and half with the column.
    axis_size = tower.head // 2
    frequencies = 1 / tower.theta ** (torch.arange(0, axis_size, 2) / axis_size)
    angles = torch.cat([axis[order].outer(frequencies) for axis in (rows, columns)] * 2, -1)
    angles = angles[:, None].to(tower.device)
    order = order.to(tower.device)
    return _Geometry(order, order.argsort(), windows, angles.cos(), angles.sin())


def _patch_coordinates(height: int, width: int, merge: int) -> tuple[Tensor, Tensor]:
    """Each patch's row and column. The processor lists the patches of one token together."""
    grid = torch.arange(height * width).view(height // merge, merge, width // merge, merge)
    cells = grid.transpose(1, 2).flatten()
    return cells // width, cells % width
