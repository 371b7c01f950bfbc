"""`dart eval`: each model or checkpoint is a small run of its own, that only evaluates."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dart.app._eval_target import Subject, find_subject
from dart.app._parts import load_parts
from dart.app._progress import Observer
from dart.app._run import run_observed
from dart.config import Config, ConfigError
from dart.records import Task
from dart.rollout import exam_of
from dart.store import RunFolder, Trial, open_for_reading
from dart.tasks import split_tasks


@dataclass(frozen=True)
class Sitting:
    """How one model or checkpoint did."""

    label: str
    folder: Path
    trials: Sequence[Trial]
    set_aside: dict[str, str]


@dataclass(frozen=True)
class Examination:
    sittings: Sequence[Sitting]
    tasks: Sequence[Task]
    warning: str | None


async def evaluate(config: Config, wanted: Sequence[str | None], observer: Observer) -> Examination:
    if config.eval.episodes == 0:
        raise ConfigError(f"{config.origin.file}: eval.episodes is 0. Raise or remove it.")
    run, trained = None, set[str]()
    if RunFolder(config.run.dir).read_manifest():
        async with open_for_reading(config.run.dir, config.store.url) as reader:
            run, trained = await reader.summary(), await reader.trained_tasks()
    subjects = [await find_subject(config, name, run) for name in wanted]
    split = split_tasks(config, load_parts(subjects[0].config)[1])
    is_trained = config.train or any(subject.weights for subject in subjects)
    if warning := split.overlap_warning(trained) if is_trained else None:
        observer.tell(warning, warning=True)
    sittings = [await _sit(subject, split.eval, observer) for subject in subjects]
    return Examination(sittings, split.eval, warning)


async def _sit(subject: Subject, tasks: Sequence[Task], observer: Observer) -> Sitting:
    config, version = subject.config, subject.weights.version if subject.weights else 0

    async def read() -> Sitting:
        async with open_for_reading(config.run.dir, config.store.url) as reader:
            trials = (await reader.trials(exam_of(config, tasks))).get(version, [])
            return Sitting(
                subject.label, config.run.dir, trials, (await reader.summary()).set_aside
            )

    if RunFolder(config.run.dir).read_manifest():
        earlier = await read()
        if earlier.trials and all(trial.scored == trial.planned for trial in earlier.trials):
            observer.tell(
                f"{subject.label} has been evaluated. Delete {earlier.folder} to repeat it."
            )
            return earlier
    observer.tell(f"Evaluating {subject.label}.")
    await run_observed(config, observer, subject)
    return await read()
