"""Tells a copy of a live run's folder from a folder that was moved or whose run has ended."""

import fcntl
import json
from pathlib import Path

from dart._support.files import try_lock


def is_live_original(original: Path, folder: Path) -> bool:
    """Whether `original` is another folder of the same run as `folder`, and dart runs in it."""
    try:
        if original.samefile(folder) or _run_id(original) != _run_id(folder):
            return False
        with (original / "lock").open("rb") as lock:
            return not try_lock(lock.fileno(), fcntl.LOCK_SH)
    except (OSError, ValueError):
        return False


def _run_id(folder: Path) -> object:
    """None for a folder that `dart doctor` or `dart try` uses without a run."""
    try:
        return json.loads((folder / "run.json").read_bytes()).get("id")
    except FileNotFoundError:
        return None
