"""Builds the supervisor tree from a config, and runs or checks it."""

from dart.app._demonstrate import demonstrate
from dart.app._doctor import Finding, examine, prepare
from dart.app._evaluate import EvalResult, Examination, evaluate
from dart.app._library import Run, arun, open_run, run
from dart.app._nvidia import local_card
from dart.app._progress import Observer, Progress
from dart.app._run import backend_options, run_observed, run_parts
from dart.app._try import try_episode

__all__ = [
    "EvalResult",
    "Examination",
    "Finding",
    "Observer",
    "Progress",
    "Run",
    "arun",
    "backend_options",
    "demonstrate",
    "evaluate",
    "examine",
    "local_card",
    "open_run",
    "prepare",
    "run",
    "run_observed",
    "run_parts",
    "try_episode",
]
