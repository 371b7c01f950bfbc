"""Which settings may not change once a run has results."""

from typing import Any

from dart.config import ConfigError
from dart.records import Summary
from dart.store._folder import RunFolder

_FIXED_BY_EPISODES = ("policy.model", "run.seed", "env.kind", "agent.kind")
_FIXED_BY_TRAINING = ("train.lora_rank", "train.lora_alpha")


def check_resumable(
    folder: RunFolder, earlier: dict[str, Any], settings: dict[str, Any], summary: Summary
) -> None:
    keys = [*_FIXED_BY_EPISODES] if summary.episodes.scored else []
    if summary.policy_version:
        keys += _FIXED_BY_TRAINING
        if not settings["train"]:
            raise ConfigError(
                f"{folder.path}: this run has trained, and the config has no [train]. "
                "Put it back, or choose another run.dir."
            )
    problems = []
    for key in keys:
        section, name = key.split(".")
        if (was := earlier[section][name]) != (now := settings[section][name]):
            problems.append(
                f"{folder.path}: this run has {key} = {was!r}, and the config says {now!r}. "
                "Change it back, or choose another run.dir."
            )
    if problems:
        raise ConfigError(*problems)
