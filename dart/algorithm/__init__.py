"""The training method, as small functions on plain values. Only the loss needs torch."""

import importlib
from typing import TYPE_CHECKING

from dart.algorithm._advantage import episode_advantage, step_weighted_advantage
from dart.algorithm._plugins import report_metric
from dart.algorithm._steps import loss_weights, low_entropy_steps, steps_over_cap

if TYPE_CHECKING:
    from dart.algorithm._loss import LossSettings, Tokens, grpo_loss, gspo_loss, kl_estimate

__all__ = [
    "LossSettings",
    "Tokens",
    "episode_advantage",
    "grpo_loss",
    "gspo_loss",
    "kl_estimate",
    "loss_weights",
    "low_entropy_steps",
    "report_metric",
    "step_weighted_advantage",
    "steps_over_cap",
]


def __getattr__(name: str) -> object:
    # The public names that are not imported above are the loss's, which loads torch.
    if name in __all__:
        return getattr(importlib.import_module("dart.algorithm._loss"), name)
    raise AttributeError(f"module 'dart.algorithm' has no attribute {name!r}")
