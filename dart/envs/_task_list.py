"""The names of a run's tasks, from the config or a JSON file."""

import json
from collections import Counter
from pathlib import Path

from dart.config import Config, ConfigError, read_text

_SHAPE = 'Write a list of names, ["a", "b"], or such lists by domain, {"domain": ["a", "b"]}.'


def task_source(config: Config) -> str:
    """The place to blame for a bad task name."""
    return str(config.tasks.file or f"{config.origin.file or 'config'}: tasks.names")


def read_task_names(config: Config) -> list[str]:
    """A task under a domain is named `domain/name`."""
    names = _read_file(config.tasks.file) if config.tasks.file else list(config.tasks.names)
    if not names:
        raise ConfigError(f"{task_source(config)}: names no task. Add at least one.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(
            f"{task_source(config)}: lists {repeated[0]!r} more than once. "
            "Keep one, and raise rollout.passes to repeat tasks."
        )
    return names


def _read_file(path: Path) -> list[str]:
    def refuse_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        for domain, count in Counter(key for key, _ in pairs).items():
            if count > 1:
                raise ConfigError(f"{path}: has the domain {domain!r} twice. Merge the lists.")
        return dict(pairs)

    try:
        document = json.loads(read_text(path, max_mib=16), object_pairs_hook=refuse_repeats)
    except json.JSONDecodeError as error:
        raise ConfigError(f"{path}:{error.lineno}: is not JSON ({error.msg}). {_SHAPE}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: is not a task list. {_SHAPE}") from None
    names = []
    for domain, listed in (document if isinstance(document, dict) else {"": document}).items():
        place = f" under {domain!r}" if domain else ""
        if not isinstance(listed, list):
            raise ConfigError(f"{path}: has no list{place}. {_SHAPE}")
        for number, name in enumerate(listed, 1):
            if not (isinstance(name, str) and name and (domain + name).isprintable()):
                raise ConfigError(f"{path}: item {number}{place} is not a name. {_SHAPE}")
            names.append(f"{domain}/{name}" if domain else name)
    return names
