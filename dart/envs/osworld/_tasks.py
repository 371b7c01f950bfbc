"""OSWorld's task files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from dart.config import Config, ConfigError, read_text
from dart.config._nesting import TOO_DEEP, is_too_deep
from dart.records import Task
from dart.tasks import read_task_names, task_source

_NEEDS_GOOGLE = {"googledrive", "login", "googledrive_file"}
_MAX_PROBLEMS = 20
_EMPTY_HISTORY = (
    "https://huggingface.co/datasets/xlangai/ubuntu_osworld_file_cache/resolve/main/chrome/"
    "44ee5668-ecd5-4366-a6ce-c1c9b8d4e938/history_empty.sqlite?download=true"
)
"""desktop-env has this address in its code, and no task names it."""


class _SetUpStep(Struct):
    type: str
    parameters: dict[str, Any]


class _Evaluator(Struct):
    func: str | list[str]
    result: dict[str, Any] | list[dict[str, Any] | None] | None = None
    expected: dict[str, Any] | list[dict[str, Any] | None] | None = None
    postconfig: list[_SetUpStep] = []

    def getters(self) -> Iterator[dict[str, Any]]:
        for specs in (self.result, self.expected):
            yield from filter(None, specs if isinstance(specs, list) else [specs])


class _Definition(Struct):
    """The part that dart reads. The task's data keeps every key."""

    instruction: str
    evaluator: _Evaluator
    config: list[_SetUpStep] = []
    proxy: bool = False


def load_tasks(config: Config) -> list[Task]:
    """Reports every bad file at once."""
    root = _root(config)
    tasks: dict[str, Task] = {}
    problems: list[str] = []
    for name in read_task_names(config):
        try:
            task = _load(_locate(config, root, name))
            if tasks.setdefault(task.id, task) is not task:
                problems.append(f"{task_source(config)}: lists {task.id} twice. Keep one.")
        except ConfigError as error:
            problems += error.problems
    if len(problems) > _MAX_PROBLEMS:
        problems[_MAX_PROBLEMS:] = [f"... and {len(problems) - _MAX_PROBLEMS} more."]
    if problems:
        raise ConfigError(*problems)
    return list(tasks.values())


def needs_grader(task: Task) -> bool:
    return bool(task.data.get("config")) or "infeasible" not in task.tags


def download_urls(task: Task) -> list[str]:
    """What set-up and scoring will fetch."""
    definition = msgspec.convert(task.data, _Definition)
    urls: list[Any] = []
    for step in (*definition.config, *definition.evaluator.postconfig):
        if step.type == "download" and isinstance(files := step.parameters.get("files"), list):
            urls += [file.get("url") for file in files if isinstance(file, dict)]
        elif step.type == "update_browse_history":
            urls.append(_EMPTY_HISTORY)
    for getter in definition.evaluator.getters():
        if getter.get("type") == "cloud_file":
            path = getter.get("path")
            urls += path if isinstance(path, list) else [path]
    return list(dict.fromkeys(url for url in urls if isinstance(url, str)))


def _root(config: Config) -> Path:
    root = config.tasks.root
    assert root is not None
    if not root.is_dir():
        raise ConfigError(f"{root}: is not a folder. Point tasks.root at OSWorld's examples.")
    return root


def _locate(config: Config, root: Path, name: str) -> Path:
    if name.startswith("/") or ".." in name.split("/"):
        raise ConfigError(f"{task_source(config)}: {name!r} leaves tasks.root. Write domain/id.")
    if "/" not in name and len(name) < 200:
        for domain in sorted(root.iterdir()):
            if (domain / f"{name}.json").is_file():
                return domain / f"{name}.json"
    return root / f"{name}.json"


def _load(path: Path) -> Task:
    try:
        data = json.loads(read_text(path, max_mib=4))
        if is_too_deep(data):
            raise RecursionError
        definition = msgspec.convert(data, _Definition)
        msgspec.json.encode(data)
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path}:{error.lineno}: is not JSON ({error.msg}). Correct it."
        ) from None
    except RecursionError:
        raise ConfigError(f"{path}: {TOO_DEEP}. Flatten it.") from None
    except ValueError as error:
        raise ConfigError(f"{path}: is not an OSWorld task ({error}). Correct it.") from None
    evaluator = definition.evaluator
    types = {step.type for step in (*definition.config, *evaluator.postconfig)}
    types |= {str(getter.get("type")) for getter in evaluator.getters()}
    tags = {"infeasible": evaluator.func == "infeasible", "proxy": definition.proxy}
    return Task(
        path.stem,
        data | {"raw": {"task_type": path.parent.name, "task_id": path.stem}},
        tags=tuple(tag for tag, applies in tags.items() if applies),
        domain=path.parent.name,
        unsupported="it needs a Google account" if types & _NEEDS_GOOGLE else "",
    )
