"""A list of OSWorld's tasks with their grader: installing it, downloads, set-up and scoring."""

import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import anyio
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart.actors import Child, Fault, RemoteError
from dart.config import Config, ConfigError
from dart.envs.osworld._grader import Grader
from dart.envs.osworld._grader_env import REQUIREMENT, ensure_python, installed_python
from dart.envs.osworld._tasks import download_urls, needs_grader
from dart.records import Task

_MOST_LISTED = 5
_NO_VM = {"host": "none", "ports": [0] * 4, "screen": (0, 0)}


class Grading:
    """Does nothing if no task needs the grader."""

    def __init__(self, config: Config, tasks: Sequence[Task], log: FilteringBoundLogger) -> None:
        self._config = config
        self._tasks = [task for task in tasks if not task.unsupported]
        self._log = log
        self._grader = Grader(config) if any(map(needs_grader, self._tasks)) else None
        self._scratch = config.run.dir / "scratch"
        self._refused: dict[str, str] = {}
        """The tasks that this grader cannot score, each with the reason."""

    def services(self) -> list[Child]:
        return [Child("grader", self._serve)] if self._grader else []

    def check(self) -> None:
        if self._grader:
            self._grader.check()

    def clear_scratch(self) -> None:
        """Remove what a crash has left."""
        shutil.rmtree(self._scratch, ignore_errors=True)

    @asynccontextmanager
    async def job(self, task: Task) -> AsyncIterator[dict[str, Any]]:
        """Fetch the task's files before a VM would wait for them, and give the start of its job."""
        if reason := self._refused.get(task.id):
            raise Fault(reason, boundary="grader", retryable=False)
        await self._download(task)
        self._scratch.mkdir(exist_ok=True)
        # Files fetched for scoring land here, and must not meet another episode's.
        with tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True) as folder:
            yield {"task": task.data, "folder": folder}

    async def set_up(self, job: dict[str, Any]) -> None:
        if self._grader and job["task"].get("config"):
            await self._grader.run("set-up", **job)

    async def score(self, job: dict[str, Any]) -> float:
        assert self._grader is not None
        return float(await self._grader.run("scoring", **job))

    async def prepare(self) -> None:
        """Install the grader, and fetch all that set-up and scoring will."""
        if self._grader is None:
            return
        failures = []
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve)
            for task in self._tasks:
                try:
                    await self._download(task)
                    if task.id not in self._refused:
                        await self._grader.run("models", task=task.data)
                except (Fault, RemoteError) as error:
                    failures.append(f"{task.id}: {_gist(error)}")
            tasks.cancel_scope.cancel()
        if failures:
            advice = "Check the network and try again, or take those tasks off the list."
            heading = f"the downloads of {len(failures)} tasks failed. {advice}"
            raise Fault(_first_few(heading, failures), boundary="grader")

    async def describe(self) -> str:
        """Start the grader for `dart doctor`, and say what it found."""
        if self._grader is None:
            return "no task needs it"
        if (python := installed_python(self._config)) is None:
            file = self._config.origin.file
            raise Fault(f"{REQUIREMENT} is not installed. Run: dart prepare {file}")
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._serve)
            tasks.cancel_scope.cancel()
        urls = {url for task in self._tasks for url in download_urls(task)}
        cached = sum(map(self._grader.is_cached, urls))
        return f"runs in {python}; {cached} of {len(urls)} downloads are cached"

    async def _serve(self, *, task_status: TaskStatus[None]) -> None:
        assert self._grader is not None
        python = await ensure_python(self._config, self._log)
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._grader.serve, python)
            await self._find_refused(self._grader)
            task_status.started()

    async def _find_refused(self, grader: Grader) -> None:
        definitions = {task.id: task.data for task in self._tasks}
        with tempfile.TemporaryDirectory() as folder:
            reasons = await grader.run("validation", tasks=definitions, folder=folder, **_NO_VM)
        root = self._config.tasks.root
        self._refused = {
            name: f"{root}/{definitions[name]['raw']['task_type']}/{name}.json: {reason}"
            for name, reason in reasons.items()
        }
        lines = list(self._refused.values())
        if len(lines) == len(self._tasks):
            raise ConfigError(*lines[:_MOST_LISTED])
        if lines:
            heading = f"{len(lines)} tasks will be set aside, as this grader cannot score them."
            self._log.warning("tasks_refused", message=_first_few(heading, lines))

    async def _download(self, task: Task) -> None:
        grader = self._grader
        if grader and (urls := [url for url in download_urls(task) if not grader.is_cached(url)]):
            self._log.info("downloading", task=task.id, files=len(urls))
            await grader.run("download", urls=urls)


def _gist(error: Exception) -> str:
    return str(error).splitlines()[0][:160]


def _first_few(heading: str, lines: list[str]) -> str:
    more = [f"... and {len(lines) - _MOST_LISTED} more."] if len(lines) > _MOST_LISTED else []
    return "\n".join([heading, *lines[:_MOST_LISTED], *more])
