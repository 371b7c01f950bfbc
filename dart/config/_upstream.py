"""Converts the Hydra file of DART-GUI's rollouter."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml

from dart.config._checks import OWN_FLAGS
from dart.config._nesting import TOO_DEEP, is_too_deep
from dart.config._problems import ConfigError, read_text

_MAX_KEYS = 2000
_CARRIED = {
    "coordinator.max_concurrent_envs": "env.max_concurrent",
    "coordinator.rollout_n": "rollout.group_size",
    "coordinator.max_task_queue_size": "rollout.passes",
    "runner.max_steps": "rollout.max_steps",
    "runner.max_images": "agent.max_images",
    "runner.max_texts": "agent.max_texts",
    "runner.env.max_retries": "rollout.max_attempts",
    "runner.model_pool.timeout": "policy.timeout",
    "runner.model_pool.max_tokens": "policy.max_tokens",
}
_WHY_DROPPED = {
    r"runner\.model_pool\.(temperature|top_p|frequency_penalty)": (
        "training needs the logprobs of the distribution really sampled, so dart samples at "
        "temperature 1 with no truncation or penalty"
    ),
    r"runner\.model_pool\.seed": "one seed makes a group's rollouts alike, so each has its own",
    r"runner\.model_pool\.(logprobs|return_tokens_as_token_ids)|task\.resume": "always on",
    r"model\.(host|base_port|service_port|service_endpoint|save_local)": (
        "dart starts vLLM itself, on loopback"
    ),
    r"model\.vllm_params\.(api.key|served.model.name|host|port)": "dart sets these itself",
    r"model\.vllm_params\.hf.token": "secrets stay out of the config, so export HF_TOKEN",
    r"model\.vllm_params\.mm.processor.kwargs": "they belong in policy.processor",
    r"mysql\.password": "secrets stay out of the config, so put DB_PASSWORD in .env",
}
_SECTIONS = ("run", "tasks", "env", "agent", "policy", "rollout", "train", "data", "store")
_TRAINING = {
    "train.learning_rate": 1e-5,
    "train.lora_rank": 32,
    "train.lora_alpha": 64,
    "train.groups_per_update": 8,
    "train.update_tokens": 10_000_000,
    "train.timeout": 21_600,
}
"""As in the `osworld` preset."""
_LONGEST_PROMPT = ["--max-model-len", "32768"]


def convert_upstream(path: Path) -> tuple[str, list[str]]:
    """A config for the working folder, and a line for all that was changed or dropped."""
    old = _read(path)
    for key in ("task.task_file", "task.osworld_root", "model.ckpt_path"):
        if not isinstance(old.get(key), str):
            raise ConfigError(f"{path}: has no {key}. Give the rollouter's config.yaml.")
    name = Path(str(old.pop("storage.root", "osworld"))).name
    new: dict[str, Any] = {
        "run.dir": f"runs/{name}",
        "tasks.file": _locate(old.pop("task.task_file"), path),
        "tasks.root": _locate(old.pop("task.osworld_root"), path),
        "env.kind": "osworld",
        "agent.kind": "uitars",
        "policy.model": _locate(old.pop("model.ckpt_path"), path),
        "policy.gpus": list(range(min(_number(old, "model.replicas", path) or 1, 1024))),
    }
    new |= {to: _number(old, key, path) for key, to in _CARRIED.items() if key in old}
    if old.pop("coordinator.dynamic_rollout", False):
        new["data.dynamic_rollouts"] = True
        new["data.easy_above"] = old.pop("task.success_rate_threshold", 1.0)
        new["data.min_group_size"] = max(_number(old, "task.min_rollout_n", path), 2)
    _move_vllm_flags(old, new)
    new |= {"train.gpus": new["policy.gpus"], **_TRAINING}
    if old.pop("runner.write_to_mysql", False) and "mysql.database" in old:
        new["store.url"] = _mysql_url(old)
    notes = [
        f"Changed storage.root to run.dir = runs/{name}; `dart export` writes the old folders.",
        "Changed the meaning of max_steps: it counts replies, and the VM is scored at the limit.",
        f"Changed max_task_queue_size to rollout.passes = {new.get('rollout.passes', 1)}, which is "
        "what it meant: times over the whole task list.",
        "Added [train], for a LoRA adapter on the servers' GPUs, which take turns. `dart plan` "
        "finds a faster split. Delete that section to only collect episodes.",
        *_explain_dropped(old),
        "OSWORLD_BASE_URL and OSWORLD_TOKEN are read as before, from the environment or .env.",
    ]
    if "store.url" in new:
        notes.append("Put DB_PASSWORD there too, or delete [store] to use SQLite.")
    return "\n".join(_table(section, new) for section in _SECTIONS).strip() + "\n", notes


def _read(path: Path) -> dict[str, Any]:
    try:
        document = yaml.safe_load(read_text(path, max_mib=1))
        if is_too_deep(document):
            raise RecursionError
        flat = {}
        for key, value in _flatten(document if isinstance(document, dict) else {}):
            flat[key] = value
            if len(flat) > _MAX_KEYS:  # aliases can multiply a small file
                raise ValueError(f"it has over {_MAX_KEYS} keys")
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}. Flatten it.") from None
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f":{mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", error)
        raise ConfigError(f"{path}{place}: is not usable YAML ({problem}). Correct it.") from None
    return {key: _interpolate(value, flat) for key, value in flat.items() if value is not None}


def _flatten(table: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value and prefix != "model.vllm_params.":
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _interpolate(value: Any, flat: dict[str, Any]) -> Any:
    """Hydra's `${a.b}` is filled in, and its `${oc.env:NAME}` becomes `${NAME}`."""

    def fill(reference: re.Match[str]) -> str:
        found = flat.get(reference[1])
        return str(found) if isinstance(found, str | int | float) else reference[0]

    if not isinstance(value, str):
        return value
    for _ in range(3):
        value = re.sub(r"\$\{([\w.]+)\}", fill, value[:4096])
    return re.sub(r"\$\{oc\.env:(\w+)[^}]*\}", r"${\1}", value)


def _number(old: dict[str, Any], key: str, path: Path) -> int:
    value = old.pop(key, 0)
    if not (isinstance(value, str | int | float) and re.fullmatch(r"[0-9]{1,9}(\.0)?", str(value))):
        raise ConfigError(f"{path}: {key} is not a whole number. Correct it.")
    return int(float(value))


def _locate(value: str, path: Path) -> str:
    """Upstream's paths start from where it ran, which is usually above its config folder."""
    for base in (Path(), path.absolute().parent.parent, path.absolute().parent):
        if not value.startswith("/") and os.path.exists(base / value):  # noqa: PTH110 - never raises
            return os.path.relpath(base / value)
    return value


def _move_vllm_flags(old: dict[str, Any], new: dict[str, Any]) -> None:
    flags = []
    for key in [key for key in old if key.startswith("model.vllm_params.")]:
        flag = "--" + key.split(".", 2)[2].replace("_", "-")
        value = old.pop(key)
        if value is True or value == "store_true":
            flags.append(flag)
        elif flag == "--tensor-parallel-size" and isinstance(value, int) and 0 < value < 1024:
            new["policy.tensor_parallel"] = value
            new["policy.gpus"] = list(range(len(new["policy.gpus"]) * value))
        elif flag == "--mm-processor-kwargs":
            settings = value if isinstance(value, dict) else {}
            if "max_pixels" in settings:
                new["policy.max_pixels"] = settings.pop("max_pixels")
            if settings or not isinstance(value, dict):
                old[key] = value
        elif isinstance(value, list | bool) or flag in (*OWN_FLAGS, "--hf-token"):
            old[key] = value
        else:
            flags += [
                flag,
                json.dumps(value, default=str) if isinstance(value, dict) else str(value),
            ]
    if _LONGEST_PROMPT[0] not in flags:  # the model's own limit needs more memory than a card has
        flags += _LONGEST_PROMPT
    new["policy.vllm_args"] = flags


def _mysql_url(old: dict[str, Any]) -> str:
    def part(key: str, default: object) -> str:
        return quote(str(old.pop(f"mysql.{key}", default)), safe="${}")

    host = part("host", "127.0.0.1").replace("0.0.0.0", "127.0.0.1")
    login = f"{part('username', 'root')}:${{DB_PASSWORD}}"
    return f"mysql://{login}@{host}:{part('port', 3306)}/{part('database', '')}"


def _explain_dropped(old: dict[str, Any]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for key in old:
        reasons = (why for pattern, why in _WHY_DROPPED.items() if re.fullmatch(pattern, key))
        by_reason.setdefault(next(reasons, "dart has no such setting"), []).append(key)
    return (f"Dropped {', '.join(keys)}: {reason}." for reason, keys in by_reason.items())


def _table(section: str, new: dict[str, Any]) -> str:
    lines = [
        f"{key.partition('.')[2]} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in new.items()
        if key.startswith(f"{section}.")
    ]
    return f"[{section}]\n{''.join(lines)}" if lines else ""
