"""What may not have changed when a run with results is resumed."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dart._support.copies import is_live_original
from dart.config import ConfigError
from dart.config._effects import FIXED
from dart.store._folder import RunFolder

_FIXED_BY_TRAINING = (
    "train.weights",
    "train.vision",
    "train.lora_rank",
    "train.lora_alpha",
    "train.lora_targets",
)
_IN_RELEASE_0_1 = {"train.vision": "frozen"}
"""What that release did in place of the settings that it lacked."""


def check_resumable(
    folder: RunFolder, earlier: dict[str, Any], settings: dict[str, Any], scored: bool, version: int
) -> None:
    if settings["store"]["url"] and earlier.get("starts", 0) >= settings["starts"]:
        raise ConfigError(
            f"{folder.path}: a copy of this folder has continued the run, and they share their "
            "rows. Use that copy, or choose another run.dir."
        )
    if settings["store"]["url"] and earlier:
        original = Path(earlier["run"]["dir"])
        if is_live_original(original, folder.path):
            raise ConfigError(
                f"{folder.path}: is a copy of {original}, which is running, and they share their "
                "rows. Stop that run, or choose another run.dir."
            )
    _require_no_newer_checkpoint(folder, version)
    keys = [*FIXED] if scored else []
    if version:
        keys += _FIXED_BY_TRAINING
        if not settings["train"]:
            raise ConfigError(
                f"{folder.path}: this run has trained, and the config has no [train]. "
                "Put it back, or choose another run.dir."
            )
    problems = []
    for key in keys:
        section, name = key.split(".")
        was = earlier[section].get(name, _IN_RELEASE_0_1.get(key))
        now = settings[section][name]
        now = list(now) if isinstance(now, tuple) else now
        if was != now and _beside_run(was, earlier) != _beside_run(now, settings):
            problems.append(
                f"{folder.path}: this run has {key} = {was!r}, and the config says {now!r}. "
                "Change it back, or choose another run.dir."
            )
    if problems:
        raise ConfigError(*problems)


def refuse_redefined_tasks(folder: RunFolder, ids: Sequence[str]) -> None:
    """Refuse to mix the episodes of two tasks under one id."""
    if ids:
        named = ", ".join(map(repr, ids[:3])) + (", ..." if len(ids) > 3 else "")
        raise ConfigError(
            f"{folder.path}: this run has episodes of tasks that are now defined otherwise "
            f"({len(ids)}: {named}). Restore them, give them new ids, or choose another run.dir."
        )


def _require_no_newer_checkpoint(folder: RunFolder, version: int) -> None:
    """A crash can leave one checkpoint that the store lacks. More mean that the store is old."""
    newest = folder.newest_checkpoint()
    if newest > version + 1:
        raise ConfigError(
            f"{folder.checkpoint(newest)}: would be overwritten, since the run's store ends at "
            f"version {version}. Restore the newer store, or move the later checkpoints away."
        )


def _beside_run(value: Any, settings: dict[str, Any]) -> Any:
    """A folder that moved together with the run is the same one."""
    is_path = isinstance(value, str) and value.startswith("/")
    return os.path.relpath(value, settings["run"]["dir"]) if is_path else value
