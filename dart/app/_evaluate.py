"""`dart eval`: each model or checkpoint is a small run of its own, that only evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dart.app._eval_target import EvalTarget, find_eval_target
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.app._run import run_observed
from dart.config import Config, ConfigError, load_plugins, unread_settings
from dart.config._fingerprint import eval_baseline
from dart.records import Task
from dart.rollout import eval_fingerprint
from dart.store import RunFolder, Trial, is_success_at_set, open_for_reading
from dart.tasks import split_tasks


@dataclass(frozen=True)
class EvalResult:
    """How one model or checkpoint did."""

    label: str
    folder: Path
    trials: Sequence[Trial]
    set_aside: dict[str, str]


@dataclass(frozen=True)
class Examination:
    """What `dart eval` found: each target's result on the same tasks."""

    eval_results: Sequence[EvalResult]
    tasks: Sequence[Task]
    warning: str | None
    success_at: float
    success_at_is_set: bool


async def evaluate(config: Config, wanted: Sequence[str | None], observer: Observer) -> Examination:
    """Evaluate each of the wanted models or checkpoints on the config's evaluation tasks."""
    config = load_plugins(config)
    for unread in unread_settings(config):
        observer.tell(unread, warning=True)
    if config.eval.episodes == 0:
        raise ConfigError(f"{config.origin.file}: eval.episodes is 0. Raise or remove it.")
    run = None
    trained: set[str] = set()
    if RunFolder(config.run.dir).read_manifest():
        async with open_for_reading(config.run.dir, config.store.url) as reader:
            run = await reader.summary()
            trained = await reader.trained_tasks()
    targets = [await find_eval_target(config, name, run, observer) for name in wanted]
    _, tasks = load_parts(targets[0].config)
    split = split_tasks(config, tasks)
    is_trained = config.train or any(target.weights for target in targets)
    warning = split.overlap_warning(trained) if is_trained else None
    if warning:
        observer.tell(warning, warning=True)
    eval_results = [await _evaluate_target(target, split.eval, observer) for target in targets]
    success_at = config.rollout.success_at
    return Examination(eval_results, split.eval, warning, success_at, is_success_at_set(config))


async def _evaluate_target(
    target: EvalTarget, tasks: Sequence[Task], observer: Observer
) -> EvalResult:
    config = target.config
    version = target.weights.version if target.weights else 0

    async def read() -> EvalResult:
        async with open_for_reading(config.run.dir, config.store.url) as reader:
            exam = eval_fingerprint(config, tasks, eval_baseline(await reader.settings()))
            trials = (await reader.trials(exam, config.rollout.success_at)).get(version, [])
            return EvalResult(target.label, config.run.dir, trials, await reader.set_aside(exam))

    if RunFolder(config.run.dir).read_manifest():
        earlier = await read()
        if earlier.trials and all(trial.scored == trial.planned for trial in earlier.trials):
            observer.tell(
                f"{target.label} has been evaluated. Delete {earlier.folder} to repeat it."
            )
            return earlier
    observer.tell(f"Evaluating {target.label}.")
    await run_observed(config, observer, target)
    return await read()
