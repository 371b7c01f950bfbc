"""Which settings may not change once a run has results."""

import os
from typing import Any

from dart.config import ConfigError
from dart.store._folder import RunFolder

_FIXED_BY_EPISODES = ("policy.model", "run.seed", "env.kind", "agent.kind")
_FIXED_BY_TRAINING = ("train.weights", "train.lora_rank", "train.lora_alpha", "train.lora_targets")


def check_resumable(
    folder: RunFolder, earlier: dict[str, Any], settings: dict[str, Any], scored: bool, version: int
) -> None:
    if settings["store"]["url"] and earlier.get("starts", 0) >= settings["starts"]:
        raise ConfigError(
            f"{folder.path}: a copy of this folder has continued the run, and they share their "
            "rows. Use that copy, or choose another run.dir."
        )
    keys = [*_FIXED_BY_EPISODES] if scored else []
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
        was = earlier[section][name]
        now = settings[section][name]
        now = list(now) if isinstance(now, tuple) else now
        if was != now and _beside_run(was, earlier) != _beside_run(now, settings):
            problems.append(
                f"{folder.path}: this run has {key} = {was!r}, and the config says {now!r}. "
                "Change it back, or choose another run.dir."
            )
    if problems:
        raise ConfigError(*problems)


def _beside_run(value: Any, settings: dict[str, Any]) -> Any:
    """A folder that moved together with the run is the same one."""
    is_path = isinstance(value, str) and value.startswith("/")
    return os.path.relpath(value, settings["run"]["dir"]) if is_path else value
