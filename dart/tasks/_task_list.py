"""The names of a run's tasks, from the config or a JSON file."""

import json
from collections import Counter
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from dart.config import Config, ConfigError, place_of, read_text

_SHAPE = 'Write a list of names, ["a", "b"], or such lists by domain, {"domain": ["a", "b"]}.'


def task_source(config: Config) -> str:
    """The place to blame for a bad task name."""
    own = str(config.tasks.file or place_of(config, "tasks.names"))
    return f"{own} or {config.eval.file}" if config.eval.file else own


def read_task_names(config: Config) -> list[str]:
    """Those to train on, then those only evaluated. One under a domain is `domain/name`."""
    names = training_names(config)
    known = {*names, *(name.rpartition("/")[2] for name in names)}
    spelled_bare = {name for name in names if "/" not in name}
    return names + [
        name
        for name in evaluation_names(config)
        if name not in known and name.rpartition("/")[2] not in spelled_bare
    ]


def expand_patterns(names: Iterable[str], known: Collection[str]) -> list[str]:
    """Put the known names that a pattern such as `click-*` matches in its place, each name once.

    A name that is known is never a pattern, and a pattern that matches nothing stays as it is.
    """
    expanded = []
    for name in names:
        matches = []
        if is_pattern(name) and name not in known:
            matches = sorted(one for one in known if fnmatchcase(one, name))
        expanded += matches or [name]
    return list(dict.fromkeys(expanded))


def is_pattern(name: str) -> bool:
    return any(wildcard in name for wildcard in "*?[")


def training_names(config: Config) -> list[str]:
    file = config.tasks.file
    names = _read_file(file) if file else list(config.tasks.names)
    return _checked(names, file or place_of(config, "tasks.names"))


def evaluation_names(config: Config) -> list[str]:
    file = config.eval.file
    return _checked(_read_file(file), file) if file else []


def _checked(names: list[str], source: object) -> list[str]:
    if not names:
        raise ConfigError(f"{source}: names no task. Add at least one.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ConfigError(
            f"{source}: lists {repeated[0]!r} more than once. "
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
