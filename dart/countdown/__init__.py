"""The `countdown` preset: a job in verl's form, which makes its own table."""

from dart.countdown._puzzles import demonstrations, puzzles
from dart.countdown._reward import compute_score

__all__ = ["compute_score", "demonstrations", "puzzles"]
