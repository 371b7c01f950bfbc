"""Checking and preparing a config's parts, without starting a run."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from dart.actors import ErrorDict, describe
from dart.app._checks import database_check, local_checks, model_checks, slow_checks
from dart.app._log import open_log
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.config import Config, ConfigError
from dart.envs import Check, EnvProvider
from dart.records import Task
from dart.store import RunFolder


@dataclass(frozen=True)
class Finding:
    name: str
    text: str = ""
    error: ErrorDict | None = None
    skipped: bool = False


async def examine(config: Config, observer: Observer, report: Callable[[Finding], None]) -> None:
    """A failure does not stop the checks that do not depend on it."""
    provider, tasks = None, list[Task]()
    try:
        provider, tasks = load_parts(config)
        report(Finding("tasks", _describe_tasks(tasks)))
    except ConfigError as error:
        report(Finding("tasks", error=describe(error)))
        report(Finding("env", "it depends on a failure above", skipped=True))
    reachable = (
        [await _make(check, report) for check in provider.quick_checks()] if provider else []
    )
    others = [*model_checks(config), database_check(config), *local_checks(config, tasks)]
    passed = {check.name: await _make(check, report) for check in others}
    if provider is None:
        return
    blocked = {"VM": not all(reachable), "model": not passed["GPUs"]}
    if RunFolder(config.run.dir).is_live():
        for check in slow_checks(config, provider):
            report(Finding(check.name, "a run is using it", skipped=True))
        return
    with _using_folder(config, provider, observer):
        for check in slow_checks(config, provider):
            if blocked.get(check.name):
                report(Finding(check.name, "it depends on a failure above", skipped=True))
            else:
                await _make(check, report)


async def prepare(config: Config, observer: Observer) -> None:
    provider, _ = load_parts(config)
    with _using_folder(config, provider, observer):
        await provider.prepare()


@contextmanager
def _using_folder(config: Config, provider: EnvProvider, observer: Observer) -> Iterator[None]:
    """The folder keeps the logs, and the record of VMs in case this is killed."""
    folder = RunFolder(config.run.dir)
    with folder.lock(), open_log(folder.logs / "dart.jsonl", observer) as provider.log:
        yield


async def _make(check: Check, report: Callable[[Finding], None]) -> bool:
    try:
        finding = Finding(check.name, await check.run())
    except Exception as exception:  # noqa: BLE001 - it is the finding
        finding = Finding(check.name, error=describe(exception))
    report(finding)
    return finding.error is None


def _describe_tasks(tasks: Sequence[Task]) -> str:
    tags = Counter(tag for task in tasks for tag in task.tags)
    counts = "".join(f", {count} {tag}" for tag, count in sorted(tags.items()))
    aside = "".join(f"; {t.id} is set aside, as {t.unsupported}" for t in tasks if t.unsupported)
    return f"{len(tasks)} loaded{counts}{aside}"
