"""Builds the supervisor tree from a config, and runs it."""

from dart.app._progress import Observer, Progress
from dart.app._run import arun, backend_options, run, run_observed

__all__ = ["Observer", "Progress", "arun", "backend_options", "run", "run_observed"]
