"""Checking and preparing a config's parts, without starting a run."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from dart._support.images import plain_png
from dart.actors import ErrorDict, Fault, describe
from dart.app._checks import database_check, local_checks, model_checks, slow_checks
from dart.app._log import open_log
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.config import Config, ConfigError
from dart.envs import Check, EnvProvider, Provider, first_observation
from dart.learn import try_training
from dart.records import Observation, Task
from dart.store import RunFolder
from dart.tasks import split_tasks


@dataclass(frozen=True)
class Finding:
    name: str
    text: str = ""
    error: ErrorDict | None = None
    skipped: bool = False


async def examine(
    config: Config, observer: Observer, report: Callable[[Finding], None], *, train: bool = False
) -> None:
    """A failure does not stop the checks that do not depend on it."""
    if train and not config.train:
        raise ConfigError(f"{config.origin.file}: has no [train] for --train to try. Add one.")
    provider, tasks = None, list[Task]()
    try:
        provider, tasks = load_parts(config)
        report(Finding("tasks", _describe_tasks(config, tasks)))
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
    blocked["training"] = blocked["model"] or not passed.get("model", True)
    slow = slow_checks(config, provider)
    if train:  # it starts the model servers itself
        slow = [check for check in slow if check.name != "model"]
        slow.append(Check("training", partial(_try_training, config, provider, report)))
    if RunFolder(config.run.dir).is_live():
        for check in slow:
            report(Finding(check.name, "a run is using it", skipped=True))
        return
    with using_folder(config, provider, observer):
        for check in slow:
            if blocked.get(check.name):
                report(Finding(check.name, "it depends on a failure above", skipped=True))
            else:
                await _make(check, report)


async def prepare(config: Config, observer: Observer) -> None:
    provider, _ = load_parts(config)
    with using_folder(config, provider, observer):
        await provider.prepare()


@contextmanager
def using_folder(config: Config, provider: Provider, observer: Observer) -> Iterator[None]:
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


async def _try_training(
    config: Config, provider: Provider, report: Callable[[Finding], None]
) -> str:
    failures = []

    def tell(name: str, found: str | Exception) -> None:
        if isinstance(found, str):
            return report(Finding(name, found))
        failures.append(found)
        report(Finding(name, error=describe(found)))

    if config.env.kind == "osworld":  # no VM has to boot for this
        instruction = max((task.data["instruction"] for task in provider.tasks()), key=len)
        observation = Observation(instruction, screenshot=plain_png(1920, 1080))
    elif isinstance(provider, EnvProvider):
        observation = (await first_observation(provider))[1]
    else:  # the prompts of the user's own agent are not known ahead
        observation = Observation(max((str(task.data) for task in provider.tasks()), key=len))
    await try_training(config, observation, tell)
    if failures:
        raise Fault("it would go wrong as shown above")
    return "sampled, updated, published and sampled again"


def _describe_tasks(config: Config, tasks: Sequence[Task]) -> str:
    split = split_tasks(config, tasks)
    apart = config.eval.file or config.eval.held_out
    uses = f"; {len(split.train)} to train on, {len(split.eval)} to evaluate on" if apart else ""
    overlap = split.overlap_warning() if config.train else None
    tags = Counter(tag for task in tasks for tag in task.tags)
    counts = "".join(f", {count} {tag}" for tag, count in sorted(tags.items()))
    aside = "".join(f"; {t.id} is set aside, as {t.unsupported}" for t in tasks if t.unsupported)
    return f"{len(tasks)} loaded{counts}{aside}{uses}" + (f". {overlap}" if overlap else "")
