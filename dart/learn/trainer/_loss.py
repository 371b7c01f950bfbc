"""The objective, token by token. docs/training.md has the formulas."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dart.config import TrainConfig

_MAX_LOG_RATIO = 20.0
_MAX_REPLY_LOG_RATIO = 10.0
_MAX_KL = 10.0


@dataclass(frozen=True)
class Tokens:
    """The reply tokens of a micro-batch. Only `logprobs` has a gradient."""

    logprobs: Tensor
    old_logprobs: Tensor
    """Logprobs under the learner's weights at the start of the update."""
    sampled_logprobs: Tensor
    advantages: Tensor
    replies: Tensor
    """Which reply each belongs to, from 0."""


def policy_loss(tokens: Tokens, settings: TrainConfig) -> tuple[Tensor, Tensor]:
    """Each token's loss, and whether it was clipped."""
    anchor = tokens.sampled_logprobs if settings.importance == "ratio" else tokens.old_logprobs
    log_ratio = tokens.logprobs - anchor
    if settings.loss == "gspo":
        own_gradient = tokens.logprobs - tokens.logprobs.detach()
        mean = _mean_of_reply(log_ratio.detach(), tokens.replies)
        ratio = (own_gradient + mean).clamp(max=_MAX_REPLY_LOG_RATIO).exp()
    else:
        ratio = log_ratio.clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    bounded = torch.where(
        tokens.advantages >= 0,
        ratio.clamp(max=1 + settings.clip_high),
        ratio.clamp(1 - settings.clip_low, settings.dual_clip or None),
    )
    losses = -tokens.advantages * bounded
    if settings.importance == "truncated":
        losses = losses * (tokens.old_logprobs - tokens.sampled_logprobs).exp().clamp(
            max=settings.importance_cap
        )
    return losses, (bounded != ratio) & (tokens.advantages != 0)


def kl_estimate(current: Tensor, reference: Tensor) -> Tensor:
    """Never negative, and on average the KL divergence of the current policy from the other."""
    difference = (reference - current).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (difference.exp() - difference - 1).clamp(max=_MAX_KL)


def _mean_of_reply(values: Tensor, replies: Tensor) -> Tensor:
    lengths = replies.bincount()
    return (values.new_zeros(len(lengths)).index_add(0, replies, values) / lengths)[replies]
