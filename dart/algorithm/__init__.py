"""The training method, as small functions on plain values. Only the loss needs torch.

These are its files, in the order in which they act on a group:

    _task_choice   its task, its size and its step limit     data.sampler
    _filtering     whether it is worth training on           data.filter
    _staleness     whether it is too old to train on
    _advantage     how much better each episode did          train.advantage
    _steps         which steps are trained on, and their weights
    _loss          the loss of each token                    train.loss
    _schedule      the learning rate of each update

The settings on the right replace that part with a function of yours, named as `module:name`.
"""

import importlib
from typing import TYPE_CHECKING

from dart.algorithm._advantage import (
    dr_grpo_advantage,
    episode_advantage,
    rloo_advantage,
    step_weighted_advantage,
)
from dart.algorithm._filtering import rewards_differ
from dart.algorithm._plugins import report_metric
from dart.algorithm._schedule import learning_rate_factor
from dart.algorithm._staleness import consuming_version, is_stale
from dart.algorithm._steps import loss_weights, low_entropy_steps, steps_over_cap
from dart.algorithm._task_choice import (
    EpisodeResult,
    SamplerState,
    dynamic_group_size,
    dynamic_step_limit,
    frontier,
    frontier_weight,
    next_unplayed,
    pass_order,
)

if TYPE_CHECKING:
    from dart.algorithm._loss import (
        LossSettings,
        Tokens,
        cispo_loss,
        grpo_loss,
        gspo_loss,
        kl_estimate,
    )

__all__ = [
    "EpisodeResult",
    "LossSettings",
    "SamplerState",
    "Tokens",
    "cispo_loss",
    "consuming_version",
    "dr_grpo_advantage",
    "dynamic_group_size",
    "dynamic_step_limit",
    "episode_advantage",
    "frontier",
    "frontier_weight",
    "grpo_loss",
    "gspo_loss",
    "is_stale",
    "kl_estimate",
    "learning_rate_factor",
    "loss_weights",
    "low_entropy_steps",
    "next_unplayed",
    "pass_order",
    "report_metric",
    "rewards_differ",
    "rloo_advantage",
    "step_weighted_advantage",
    "steps_over_cap",
]


def __getattr__(name: str) -> object:
    # The public names that are not imported above are the loss's, which loads torch.
    if name in __all__:
        return getattr(importlib.import_module("dart.algorithm._loss"), name)
    raise AttributeError(f"module 'dart.algorithm' has no attribute {name!r}")
