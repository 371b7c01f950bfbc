"""A run's figures, for TensorBoard and Weights & Biases."""

from dart.metrics._feed import Feed, sinks_of

__all__ = ["Feed", "sinks_of"]
