"""The settings as they enter the fingerprints of evaluations, training episodes and the pool."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from dart.config._code import hash_group_reward
from dart.config._effects import (
    ADDED_TO_EVALUATIONS,
    CHANGE_EPISODES,
    CHANGE_NO_EPISODE,
    CHANGE_ONLY_GROUP_SCORES,
    CHANGE_ONLY_TRAINING_EPISODES,
    CHANGE_SCORES,
)
from dart.config._fields import FIELDS, default_of, value_of
from dart.config._readers import is_never_read
from dart.config._schema import AgentConfig, Config
from dart.config._variables import UNSTORED

# Stored runs were hashed with exactly these, in this order.
_ALWAYS_HASHED = (
    "kind",
    "command",
    "reward",
    "timeout",
    "spent_reward",
    "max_images",
    "drop_images",
    "max_texts",
    "language",
    "offer_call_user",
    "page_text",
    "click_by",
)
_VLLM_FLAGS_THAT_CHANGE_NO_REPLY = {
    "--api-key",
    "--enable-lora",
    "--enable-prefix-caching",
    "--enforce-eager",
    "--gpu-memory-utilization",
    "--max-lora-rank",
    "--max-loras",
    "--max-num-batched-tokens",
    "--max-num-seqs",
    "--no-enable-prefix-caching",
    "--uvicorn-log-level",
}
_TRAINING_CONDITIONS = (*CHANGE_EPISODES, *CHANGE_ONLY_TRAINING_EPISODES)
_ONLY_IF_SET = (*CHANGE_SCORES, *CHANGE_ONLY_GROUP_SCORES)


def agent_conditions(agent: AgentConfig) -> dict[str, Any]:
    """Return the settings to hash. A newer one counts only when set, so that older runs resume."""
    conditions = {name: getattr(agent, name) for name in _ALWAYS_HASHED}
    for name, field in FIELDS["agent"].items():
        value = getattr(agent, name)
        is_newer = name not in _ALWAYS_HASHED and f"agent.{name}" not in CHANGE_NO_EPISODE
        if is_newer and value != default_of(field):
            conditions[name] = msgspec.to_builtins(value, order="sorted", enc_hook=_class_name)
    return conditions


def added_conditions(config: Config, baseline: Mapping[str, str]) -> dict[str, str]:
    """Hash those of `ADDED_TO_EVALUATIONS` that differ from `baseline`, or else their default."""
    defaults = {key: _digest(key, _default(key)) for key in ADDED_TO_EVALUATIONS}
    return {
        key: digest
        for key, digest in _digests(config, ADDED_TO_EVALUATIONS).items()
        if digest != baseline.get(key, defaults[key])
    }


def scoring_conditions(config: Config) -> dict[str, str]:
    """Hash those of `CHANGE_SCORES` that are set, and that an evaluation depends on."""
    conditions = _digests_if_set(config, CHANGE_SCORES)
    if config.reward.group and not config.reward.episode:
        conditions.pop("reward.options", None)
    return conditions


def eval_baseline(stored: Mapping[str, Any]) -> dict[str, str]:
    """The `baseline` of a run with these settings. It is empty unless release 0.1.0 began the run.

    Such a run's evaluations are taken to be of the settings that the release stored last.
    """
    if "eval_baseline" in stored:
        return dict(stored["eval_baseline"])
    return _stored_digests(stored, ADDED_TO_EVALUATIONS)


def training_conditions(config: Config) -> dict[str, str]:
    """Hash each thing, apart from its task and weights, that a training episode depends on."""
    # Removing a setting that has no effect, as the warning suggests, must lose no episode.
    keys = [key for key in _TRAINING_CONDITIONS if not is_never_read(config, key)]
    conditions = _digests(config, keys) | {"code": _digest("", config.origin.code)}
    conditions |= _digests_if_set(config, CHANGE_SCORES)
    if config.reward.group:
        conditions["reward.group"] = _digest("", [config.reward.group, hash_group_reward(config)])
    return conditions


def unstored_digests(config: Config) -> dict[str, str]:
    """Hash the options and commands that are set, which a run does not store, to compare runs."""
    keys = [key for key in UNSTORED if not key.endswith(("api_key", "token"))]
    return {key: _digest("", value_of(config, key)) for key in keys if value_of(config, key)}


def changed_conditions(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The keys in which two `training_conditions` differ.

    One that is missing was not recorded, and counts as unchanged. But a setting of scores is
    missing only if it was not set.
    """
    changed = [key for key, digest in now.items() if before.get(key, digest) != digest]
    return changed + [key for key in _ONLY_IF_SET if (key in before) != (key in now)]


def first_conditions(stored: Mapping[str, Any], now: Mapping[str, str]) -> dict[str, str]:
    """The `training_conditions` of a run of release 0.1.0, which stored only its settings.

    What those do not tell is taken to be as it is `now`, but the release had no scoring of its own.
    """
    assumed = {key: digest for key, digest in now.items() if key not in _ONLY_IF_SET}
    return assumed | _stored_digests(stored, _TRAINING_CONDITIONS)


def _digests(config: Config, keys: Iterable[str]) -> dict[str, str]:
    digests = {}
    for key in keys:
        section, name = key.split(".")
        digests[key] = _digest(key, getattr(getattr(config, section), name))
    return digests


def _digests_if_set(config: Config, keys: Iterable[str]) -> dict[str, str]:
    return _digests(
        config, [key for key in keys if value_of(config, key) not in (None, _default(key))]
    )


def _stored_digests(stored: Mapping[str, Any], keys: Iterable[str]) -> dict[str, str]:
    digests = {}
    for key in keys:
        section, name = key.split(".")
        if name in stored.get(section, {}):
            digests[key] = _digest(key, stored[section][name])
    return digests


def _default(key: str) -> Any:
    section, name = key.split(".")
    return default_of(FIELDS[section][name])


def _digest(key: str, value: Any) -> str:
    if key == "policy.vllm_args":
        value = _flags_that_change_replies(value)
    if type(value) is int:  # 60 and 60.0 are one setting
        value = float(value)
    text = msgspec.json.encode(_in_order(value), enc_hook=_class_name)
    return hashlib.sha256(text).hexdigest()[:12]


def _in_order(value: Any) -> Any:
    """Sort tables and sets by text, since a program's options may have keys of any type."""
    if isinstance(value, dict):
        return [(str(key), _in_order(value[key])) for key in sorted(value, key=str)]
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value


def _flags_that_change_replies(arguments: Iterable[str]) -> list[str]:
    kept = []
    flag = ""
    for argument in arguments:
        if argument.startswith("-"):
            flag = argument.partition("=")[0].replace("_", "-")
        if flag not in _VLLM_FLAGS_THAT_CHANGE_NO_REPLY:
            kept.append(argument)
    return kept


def _class_name(value: object) -> str:
    """Stands for an object that a program put among the options."""
    return type(value).__name__
