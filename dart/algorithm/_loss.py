"""The loss of each reply token."""

from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from dart.algorithm._plugins import report_metric

_MAX_LOG_RATIO = 20.0
_MAX_REPLY_LOG_RATIO = 10.0
_MAX_KL = 10.0


@dataclass(frozen=True, kw_only=True)
class LossSettings:
    """The settings under `[train]` that dart's own losses follow."""

    clip_low: float = 0.2
    clip_high: float = 0.28
    dual_clip: float = 10
    importance: Literal["truncated", "ratio", "off"] = "truncated"
    importance_cap: float = 1


@dataclass(frozen=True, kw_only=True)
class Tokens:
    """The reply tokens of a micro-batch, end to end. Every tensor is shaped (tokens,)."""

    logprobs: Tensor
    """Each token's logprob under the learner's current weights, with a gradient."""
    old_logprobs: Tensor
    """Each token's logprob under the learner's weights at the start of the update."""
    sampled_logprobs: Tensor
    """The logprobs that the model server reported. For episodes from the experience pool, they
    equal `old_logprobs`."""
    advantages: Tensor
    """The advantage of each token's step. With a teacher, it differs from token to token."""
    entropy: Tensor
    """The entropy of the policy at each token, in nats. It has a gradient if the loss may use
    it."""
    replies: Tensor
    """The index of the reply that each token belongs to. A reply is never split across batches."""
    settings: LossSettings = LossSettings()
    teacher_logprobs: Tensor = field(default_factory=lambda: torch.empty(0))
    """The teacher's logprob of each token. Without a teacher, and for episodes from the experience
    pool, they equal `old_logprobs`."""

    def __post_init__(self) -> None:
        if not len(self.teacher_logprobs):
            object.__setattr__(self, "teacher_logprobs", self.old_logprobs)


def grpo_loss(tokens: Tokens) -> Tensor:
    """PPO's clipped loss, with one probability ratio for each token. Shaped (tokens,).

        r = exp(logprob - old)
        l = max(-A r, -A clip(r, 1 - clip_low, 1 + clip_high))
        l = min(l, -A dual_clip)                       where A < 0
        l = l * min(exp(old - sampled), importance_cap)

    The last line is `importance = "truncated"`. With `"ratio"` it is left out, and r is taken
    against the sampling policy instead.
    """
    log_ratio = _log_ratio(tokens).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return _clipped_loss(tokens, log_ratio.exp())


def gspo_loss(tokens: Tokens) -> Tensor:
    """The loss of `grpo_loss`, with one length-normalised ratio for each reply.

        r = exp(mean over the reply of (logprob - old))

    Each token has the value of its reply's ratio, and a gradient only through its own logprob.
    """
    reply_log_ratio = _reply_mean(_log_ratio(tokens).detach(), tokens.replies)
    own_gradient = tokens.logprobs - tokens.logprobs.detach()
    log_ratio = (reply_log_ratio + own_gradient).clamp(max=_MAX_REPLY_LOG_RATIO)
    return _clipped_loss(tokens, log_ratio.exp())


def cispo_loss(tokens: Tokens) -> Tensor:
    """CISPO's loss, which clips a token's weight and so keeps its gradient. Shaped (tokens,).

        r = exp(logprob - old)
        l = -A min(r, 1 + clip_high) logprob           with no gradient through r

    `importance` acts as in `grpo_loss`.
    """
    ratio = _log_ratio(tokens).detach().exp()
    weight = ratio.clamp(max=1 + tokens.settings.clip_high)
    report_metric("clip_fraction", (weight != ratio) & (tokens.advantages != 0))
    return _with_importance(tokens, -tokens.advantages * weight * tokens.logprobs)


LOSSES = {"grpo": grpo_loss, "gspo": gspo_loss, "cispo": cispo_loss}
"""The short names that `train.loss` takes."""


def teacher_advantages(teacher_logprobs: Tensor, old_logprobs: Tensor) -> Tensor:
    """On-policy distillation's advantage of each token. Shaped (tokens,).

        A = teacher - old

    Over the policy's own tokens, its mean is minus the KL divergence from the policy to the
    teacher, which the policy gradient then lowers.
    """
    return teacher_logprobs - old_logprobs


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    """Estimate the policy's KL divergence from the reference model at each token.

        d = reference - logprob
        kl = exp(d) - d - 1

    It is never negative. The learner adds it to any loss, times `train.kl`.
    """
    difference = (reference_logprobs - logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (difference.exp() - difference - 1).clamp(max=_MAX_KL)


def _log_ratio(tokens: Tokens) -> Tensor:
    if tokens.settings.importance == "ratio":
        return tokens.logprobs - tokens.sampled_logprobs
    return tokens.logprobs - tokens.old_logprobs


def _clipped_loss(tokens: Tokens, ratio: Tensor) -> Tensor:
    settings = tokens.settings
    clipped_ratio = torch.where(
        tokens.advantages >= 0,
        ratio.clamp(max=1 + settings.clip_high),
        ratio.clamp(1 - settings.clip_low, settings.dual_clip or None),
    )
    report_metric("clip_fraction", (clipped_ratio != ratio) & (tokens.advantages != 0))
    return _with_importance(tokens, -tokens.advantages * clipped_ratio)


def _with_importance(tokens: Tokens, losses: Tensor) -> Tensor:
    settings = tokens.settings
    if settings.importance != "truncated":
        return losses
    importance = (tokens.old_logprobs - tokens.sampled_logprobs).exp()
    return losses * importance.clamp(max=settings.importance_cap)


def _reply_mean(values: Tensor, replies: Tensor) -> Tensor:
    """Give each token the mean of `values` over its reply. All three are shaped (tokens,)."""
    lengths = replies.bincount()
    totals = values.new_zeros(len(lengths)).index_add(0, replies, values)
    return (totals / lengths)[replies]
