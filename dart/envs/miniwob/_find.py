"""Finding the task pages."""

import importlib.util
from pathlib import Path

from dart.config import Config, ConfigError, suggest
from dart.records import Task
from dart.tasks import read_task_names, task_source
from dart.tasks._task_list import expand_patterns, is_pattern

_UNSUPPORTED = {"hover-shape": "its page never gives a reward"}
"""Pages of the `miniwob` package that a pattern sets aside. One that is named itself is played."""


def find_tasks(config: Config) -> list[Task]:
    root = config.tasks.root or _installed_pages()
    pages = {page.relative_to(root).as_posix()[:-5]: page for page in root.rglob("*.html")}
    if not pages:
        raise ConfigError(f"{root}: holds no task page (*.html). Correct tasks.root.")
    listed = read_task_names(config)
    names = expand_patterns(listed, pages)
    if unknown := [name for name in names if name not in pages]:
        source = task_source(config)
        problems = []
        for name in unknown[:20]:
            problem = "matches no task" if is_pattern(name) else "is not a task"
            problems.append(f"{source}: {name!r} {problem}. {suggest(name, pages)}")
        raise ConfigError(*problems)
    tasks = []
    for name in names:
        reason = "" if config.tasks.root or name in listed else _UNSUPPORTED.get(name, "")
        data = {"url": pages[name].as_uri()}
        tasks.append(Task(name, data, unsupported=reason, domain=name, varies=True))
    return tasks


def _installed_pages() -> Path:
    # Importing the package would load Gymnasium and Selenium, and only its pages are used.
    spec = importlib.util.find_spec("miniwob")
    assert spec and spec.origin
    return Path(spec.origin).parent / "html" / "miniwob"
