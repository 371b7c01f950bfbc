"""A run's figures, for TensorBoard and Weights & Biases."""

from dart.metrics._feed import Feed, sinks_of
from dart.metrics._points import Rollouts

__all__ = ["Feed", "Rollouts", "sinks_of"]
