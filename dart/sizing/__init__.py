"""Estimates of a model's memory and speed on GPUs, from its config alone and without torch.

The names here serve `dart doctor`, `dart plan` and the learner, and are not a stable interface.
"""

from dart.sizing._cards import CARDS, Card, card_named
from dart.sizing._memory import (
    GIB,
    checkpoint_bytes,
    fits,
    learner_bytes,
    peak_bytes,
    server_bytes,
    shards,
)
from dart.sizing._size import ModelSize, size_of
from dart.sizing._steps import StepTokens, step_tokens

__all__ = [
    "CARDS",
    "GIB",
    "Card",
    "ModelSize",
    "StepTokens",
    "card_named",
    "checkpoint_bytes",
    "fits",
    "learner_bytes",
    "peak_bytes",
    "server_bytes",
    "shards",
    "size_of",
    "step_tokens",
]
