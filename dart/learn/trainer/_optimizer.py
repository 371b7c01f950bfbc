"""AdamW, with its state in memory from the start."""

import torch

from dart.config import TrainConfig

_LEARNING_RATES = {"lora": 1e-5, "full": 1e-6}


def new_optimizer(
    parameters: list[torch.nn.Parameter], settings: TrainConfig
) -> torch.optim.Optimizer:
    """An optimizer with one group of parameters."""
    optimizer = torch.optim.AdamW(
        parameters,
        lr=settings.learning_rate or _LEARNING_RATES[settings.weights],
        weight_decay=settings.weight_decay,
        # Stepping all weights at once takes a float32 copy of them.
        foreach=False if settings.weights == "full" else None,
    )
    # Made now, so that the first update needs as much memory as any other.
    for parameter in parameters:
        optimizer.state[parameter] = {
            "step": torch.tensor(0.0),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
    return optimizer


def forget_moments(optimizer: torch.optim.Optimizer) -> None:
    """Start afresh, since the gradients of one objective say nothing about another's size."""
    for state in optimizer.state.values():
        for value in state.values():
            value.zero_()
