"""Builds the supervisor tree from a config, and runs or checks it."""

from dart.app._doctor import Finding, examine, prepare
from dart.app._evaluate import Examination, Sitting, evaluate
from dart.app._progress import Observer, Progress
from dart.app._run import arun, backend_options, run, run_observed, run_parts

__all__ = [
    "Examination",
    "Finding",
    "Observer",
    "Progress",
    "Sitting",
    "arun",
    "backend_options",
    "evaluate",
    "examine",
    "prepare",
    "run",
    "run_observed",
    "run_parts",
]
