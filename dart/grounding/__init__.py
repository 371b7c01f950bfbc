"""The `grounding` preset: a vision model with random weights, and a script that shows it clicks."""

from dart.grounding._model import write_model
from dart.grounding._points import click_centre

__all__ = ["click_centre", "write_model"]
