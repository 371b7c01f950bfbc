"""The GRPO objective, token by token."""

import torch
from torch import Tensor

_DUAL_CLIP = 10.0
_MAX_LOG_RATIO = 20.0


def grpo_loss(
    logprobs: Tensor, sampled: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> tuple[Tensor, Tensor]:
    """Each token's loss, and whether it was clipped.

    The ratio is taken against the sampler's logprobs, which also corrects for stale weights.
    """
    ratio = (logprobs - sampled).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    bounded = torch.where(
        advantages >= 0, ratio.clamp(max=1 + clip_high), ratio.clamp(1 - clip_low, _DUAL_CLIP)
    )
    return -advantages * bounded, bounded != ratio
