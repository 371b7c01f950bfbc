"""Builds the supervisor tree from a config, and runs or checks it."""

from dart.app._doctor import Finding, examine, prepare
from dart.app._progress import Observer, Progress
from dart.app._run import arun, backend_options, run, run_observed

__all__ = [
    "Finding",
    "Observer",
    "Progress",
    "arun",
    "backend_options",
    "examine",
    "prepare",
    "run",
    "run_observed",
]
