"""Recurrent layers in a prefix tree.

No mask stops a recurrent state, which would run from the end of one branch into the next. So a
recurrent module reads each path from the root to a leaf by itself. The rest of its layer, and
every layer of attention, still computes shared tokens once.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Branch:
    """A path from the root to a leaf."""

    path: Tensor
    """The indices of its tokens in the tree."""
    shared: int
    """How many of them belong to earlier branches."""


def follow_branches(modules: Iterable[torch.nn.Module]) -> None:
    """Have `modules` obey the keyword `branches`, which the decoder hands down to them."""
    for module in modules:
        module.forward = partial(_forward, module.forward)


def _forward(
    forward: Callable[..., Tensor],
    hidden_states: Tensor,  # (1, tokens, hidden size)
    branches: list[Branch] | None = None,
    **keywords: Any,
) -> Tensor:
    if branches is None:
        return forward(hidden_states, **keywords)
    output: Tensor = _by_branch(partial(forward, **keywords), hidden_states, branches)
    return output


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _by_branch(forward: Callable[..., Tensor], hidden: Tensor, branches: list[Branch]) -> Tensor:
    def own_tokens(hidden: Tensor, branch: Branch) -> Tensor:
        # A view would keep the whole path's output alive.
        return forward(hidden[:, branch.path])[:, branch.shared :].clone()

    # Together the paths may be many times longer than the tree, so one is held at a time.
    outputs = [checkpoint(own_tokens, hidden, one, use_reentrant=False) for one in branches]
    return torch.cat(outputs, 1)
