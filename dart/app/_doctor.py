"""Checking and preparing a config's parts, without starting a run."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import structlog
from structlog.typing import FilteringBoundLogger

from dart.actors import ErrorDict, Fault, describe
from dart.agents import as_shown
from dart.app._checks import Caution, database_check, local_checks, model_checks, slow_checks
from dart.app._gpu_checks import check_driver, memory_needs
from dart.app._log import open_log
from dart.app._method_checks import method_checks
from dart.app._model import prepare_model
from dart.app._nvidia import read_gpus
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.app._task_check import check_tasks
from dart.app._warmup_check import warmup_checks
from dart.config import Config, ConfigError, unread_settings
from dart.config._gpus import learner_gpus
from dart.envs import Check
from dart.learn import try_training
from dart.records import Task
from dart.rollout import Player
from dart.store import RunFolder
from dart.tasks import split_tasks

_BLOCKED = "it depends on a failure above"


@dataclass(frozen=True)
class Finding:
    """The result of one check: what it found, its error, or why it was skipped."""

    name: str
    text: str = ""
    error: ErrorDict | None = None
    skipped: bool = False
    warning: bool = False


Report = Callable[[Finding], None]


async def examine(
    config: Config, observer: Observer, report: Report, *, train: bool = False, task_seeds: int = 0
) -> None:
    """Make every check. A failure does not stop the checks that do not depend on it.

    With `task_seeds`, every task is tried on that many seeds.
    """
    if train and not config.train:
        raise ConfigError(f"{config.origin.file}: has no [train] for --train to try. Add one.")
    has_model = True
    try:
        config = await prepare_model(config, observer)
    except Exception as exception:  # noqa: BLE001 - it is the finding
        report(Finding("weights", error=describe(exception)))
        has_model = False
    player = None
    tasks: list[Task] = []
    try:
        player, tasks = load_parts(config)
        config = player.config
        for warning in unread_settings(config):
            report(Finding("config", warning, warning=True))
        report(Finding("tasks", _describe_tasks(config, tasks)))
    except ConfigError as error:
        report(Finding("tasks", error=describe(error)))
        report(Finding("env", _BLOCKED, skipped=True))
    env_checks = player.quick_checks() if player else []
    env_passed = [await _run_check(check, report) for check in env_checks]
    other_checks = [*model_checks(config), database_check(config), *local_checks(config, tasks)]
    other_checks += method_checks(config, tasks)
    passed = {check.name: await _run_check(check, report) for check in other_checks}
    if player is None:
        return
    if passed["GPUs"] and (config.policy.gpus or learner_gpus(config)):
        passed["driver"] = await _examine_gpus(config, report)

    blocked = set()
    if not all(env_passed):
        blocked |= {"VM", "desktop", "task set"}
    if not (has_model and passed["GPUs"]):
        blocked |= {"model", "training"}
    if not (passed.get("model", True) and passed.get("driver", True)):
        blocked.add("training")

    def last_checks(log: FilteringBoundLogger) -> list[Check]:
        every_task = partial(check_tasks, player, tasks, task_seeds, partial(_tell_task, report))
        checks = _last_checks(player, report, log, train=train)
        return [*checks, Check("task set", every_task)] if task_seeds else checks

    if RunFolder(config.run.dir).is_live():
        for check in last_checks(structlog.wrap_logger(structlog.ReturnLogger())):
            report(Finding(check.name, "a run is using it", skipped=True))
        return
    with using_folder(player, observer) as log:
        for check in last_checks(log):
            if check.name in blocked:
                report(Finding(check.name, _BLOCKED, skipped=True))
            else:
                await _run_check(check, report)


async def prepare(config: Config, observer: Observer) -> None:
    """Install and download what the config's tasks need."""
    player, _ = load_parts(await prepare_model(config, observer))
    with using_folder(player, observer):
        await player.prepare()


@contextmanager
def using_folder(player: Player, observer: Observer) -> Iterator[FilteringBoundLogger]:
    """Lock the run's folder. It keeps the logs, and the record of VMs in case this is killed."""
    folder = RunFolder(player.config.run.dir)
    with folder.lock(), open_log(folder.logs / "dart.jsonl", observer) as log:
        player.use_log(log)
        yield log


def _last_checks(
    player: Player, report: Report, log: FilteringBoundLogger, *, train: bool
) -> list[Check]:
    """Return the checks that need the run's folder."""
    checks = [*slow_checks(player, log), *warmup_checks(player)]
    if train:  # it starts the model servers itself
        checks = [check for check in checks if check.name != "model"]
        checks.append(Check("training", partial(_try_training, player, report, log)))
    return checks


def _tell_task(report: Report, line: str, passed: bool) -> None:
    report(Finding("task", line, error=None if passed else describe(Fault(line))))


async def _examine_gpus(config: Config, report: Report) -> bool:
    """Report the estimates of memory and the check of the driver, and tell whether that passed."""
    for need in memory_needs(config, await read_gpus() or {}):
        report(Finding("memory", need.text, warning=not need.fits))
    return not learner_gpus(config) or await _run_check(Check("driver", check_driver), report)


async def _run_check(check: Check, report: Report) -> bool:
    """Report the check's finding, and tell whether it passed."""
    try:
        finding = Finding(check.name, await check.run())
    except Caution as caution:
        finding = Finding(check.name, str(caution), warning=True)
    except Exception as exception:  # noqa: BLE001 - it is the finding
        finding = Finding(check.name, error=describe(exception))
    report(finding)
    return finding.error is None


async def _try_training(player: Player, report: Report, log: FilteringBoundLogger) -> str:
    failures = []

    def tell(name: str, found: str | Exception) -> None:
        if isinstance(found, str):
            report(Finding(name, found))
        else:
            failures.append(found)
            report(Finding(name, error=describe(found)))

    observation = as_shown(player.config, await player.example_observation())
    await try_training(player.config, observation, tell, log)
    if failures:
        raise Fault("it would go wrong as shown above")
    return "sampled, updated, published and sampled again"


def _describe_tasks(config: Config, tasks: Sequence[Task]) -> str:
    split = split_tasks(config, tasks)
    text = f"{len(tasks)} loaded"
    tags = Counter(tag for task in tasks for tag in task.tags)
    for tag, count in sorted(tags.items()):
        text += f", {count} {tag}"
    for task in tasks:
        if task.unsupported:
            text += f"; {task.id} is set aside, as {task.unsupported}"
    if config.eval.file or config.eval.held_out:
        text += f"; {len(split.train)} to train on, {len(split.eval)} to evaluate on"
    overlap = split.overlap_warning()
    if overlap and config.train:
        text += f". {overlap}"
    return text
