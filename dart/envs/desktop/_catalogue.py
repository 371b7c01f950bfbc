"""From `tasks.names` to the functions that give instances: dart's own, or the user's."""

import hashlib
import inspect
import reprlib
from collections.abc import Callable
from pathlib import Path
from random import Random

from dart._support.blame import raised_by, wrong_result
from dart.config import Config, ConfigError, suggest
from dart.config._code import import_code, names_code
from dart.envs.desktop._task import DesktopTask
from dart.envs.desktop.tasks import TASKS
from dart.records import Task
from dart.tasks import read_task_names, task_source
from dart.tasks._task_list import expand_patterns


class Catalogue:
    def __init__(self, config: Config) -> None:
        self.tasks: list[Task] = []
        self._makers: dict[str, Callable[[Random], DesktopTask]] = {}
        source = task_source(config)
        folder = config.origin.file.parent if config.origin.file else None
        for name in expand_patterns(read_task_names(config), TASKS):
            if name in TASKS:
                self._makers[name] = TASKS[name]
                self.tasks.append(Task(name, domain=name.partition("/")[0], varies=True))
            elif names_code(name):
                self._makers[name] = maker = import_code(name, source, folder)
                domain = name.partition(":")[0]
                self.tasks.append(Task(name, _code_of(maker), domain=domain, varies=True))
            else:
                advice = "For OSWorld's tasks, set tasks.root."
                raise ConfigError(f"{source}: {name!r} is no task. {suggest(name, TASKS)} {advice}")

    def instance(self, task: Task, seed: int) -> DesktopTask:
        maker = self._makers[task.id]
        try:
            instance = maker(Random(f"{task.id} {seed}"))
        except Exception as exception:
            raise raised_by("tasks.names", maker, exception) from exception
        if not isinstance(instance, DesktopTask):
            raise wrong_result("tasks.names", maker, reprlib.repr(instance), "a DesktopTask")
        return instance


def _code_of(maker: Callable[..., object]) -> dict[str, str]:
    """A hash of the task's module, so that an edit counts as a change of the task."""
    file = getattr(inspect.getmodule(maker), "__file__", None)
    return {"code": hashlib.sha256(Path(file).read_bytes()).hexdigest()} if file else {}
