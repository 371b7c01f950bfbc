"""What a pass over a micro-batch costs, by which steps are packed and dealt to processes."""

from dataclasses import dataclass

import torch

from dart.learn.trainer._logprob_model import LogprobModel

_CPU_LAYER_FLOPS = 1e9
_GPU_LAYER_FLOPS = 1e12
"""The arithmetic that a device could do in the time that calling one layer takes anyway."""


@dataclass(frozen=True)
class PassCost:
    """In units of what one token costs in the layers' matrices."""

    overhead: float
    """Of any pass, however short."""
    attention: float
    """Of one token's attention to one other."""

    @classmethod
    def of(cls, model: LogprobModel, device: torch.device) -> "PassCost":
        """Estimated from the model's sizes, for a forward and a backward pass."""
        weights = sum(weight.numel() for weight in model.layers.parameters())
        token_flops = 6 * weights / len(model.layers)
        layer_flops = _CPU_LAYER_FLOPS if device.type == "cpu" else _GPU_LAYER_FLOPS
        pair_flops = 18 * model.head.weight.shape[-1]
        return cls(layer_flops / token_flops, pair_flops / token_flops)

    def __call__(self, tokens: int, *, is_masked: bool) -> float:
        """A mask rules out FlashAttention, which skips the half of the pairs that is hidden."""
        pairs = tokens**2 if is_masked else tokens**2 / 2
        return self.overhead + tokens + self.attention * pairs
