"""The warm-up's updates. Their batches follow from the seed, so a resume takes up the next one."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart._support.seeds import derive_seed
from dart.actors import Worker
from dart.algorithm import learning_rate_factor
from dart.config import Config, ConfigError, place_of
from dart.learn._demonstrations import Demonstration, tokenize
from dart.learn._requests import Imitate, Request, Updated
from dart.records import Sample, Version
from dart.store import Store
from dart.store._warmup import PROGRESS, STEPS

_LEARNING_RATES = {"lora": 1e-4, "full": 1e-5}


async def warm_up(
    config: Config,
    demonstrations: Sequence[Demonstration],
    store: Store,
    worker: Worker[Request],
    log: FilteringBoundLogger,
    note_samples: Callable[[Sequence[Sample]], None],
) -> None:
    """Make the versions that the warm-up still lacks. `note_samples` sees what each is sent."""
    assert config.warmup is not None and config.train is not None
    settings = config.warmup
    full_rate = settings.learning_rate or _LEARNING_RATES[config.train.weights]
    total = math.ceil(settings.epochs * len(demonstrations) / settings.batch_size)
    done = min(store.warmup.steps, total - 1)  # a resume may have fewer demonstrations
    batches = islice(_batches(demonstrations, config), done, None)

    while done < total:
        started_at = runtime().now()
        chosen = islice(batches, settings.save_every)
        samples = [await _samples_of(batch, config, worker) for batch in chosen]
        rates = [
            full_rate * learning_rate_factor(step, settings.lr_schedule, warmup=0, updates=total)
            for step in range(done, done + len(samples))
        ]
        number = store.warmup.version + 1
        note_samples([sample for batch in samples for sample in batch])
        request = Imitate(samples, rates, str(store.folder.checkpoint(number)))
        result = await worker.call(request, Updated, timeout=config.train.timeout)
        _require_progress(result, config)
        done += len(samples)
        version = Version(
            number=number,
            name=f"dart-v{number}-{result.digest}",
            started_at=started_at,
            ended_at=runtime().now(),
            episodes=0,
            staleness=0,
            metrics=result.metrics | {STEPS: done, PROGRESS: done / total},
        )
        await store.add_version(version, [])
        log.info("warmup", version=number, **version.metrics)
        if losses := _losses(result):
            log.warning("set_aside", message=f"Version {number} of the warm-up left out {losses}.")


def _batches(
    demonstrations: Sequence[Demonstration], config: Config
) -> Iterator[list[Demonstration]]:
    """Every epoch has an order of its own. Only the warm-up's last batch may be short."""
    assert config.warmup is not None

    def shuffled(epoch: int) -> list[Demonstration]:
        rng = random.Random(derive_seed("warm-up", config.run.seed, epoch))
        return rng.sample(demonstrations, len(demonstrations))

    stream = (one for epoch in range(config.warmup.epochs) for one in shuffled(epoch))
    while batch := list(islice(stream, config.warmup.batch_size)):
        yield batch


async def _samples_of(
    batch: Sequence[Demonstration], config: Config, worker: Worker[Request]
) -> list[Sample]:
    answer = await tokenize(batch, config, worker)
    if not answer.problem:
        return answer.samples
    if len(batch) == 1:
        raise ConfigError(f"{batch[0].source}: {answer.problem}.")
    # One at a time, to say which.
    return [sample for one in batch for sample in await _samples_of([one], config, worker)]


def _require_progress(result: Updated, config: Config) -> None:
    if result.digest is None:
        reasons = ", ".join(sorted(set(result.unused.values())))
        raise ConfigError(
            f"{place_of(config, '[warmup]')} trained on nothing in a whole version ({reasons}). "
            "Raise train.max_length for long replies, or lower warmup.learning_rate for "
            "non-finite ones."
        )


def _losses(result: Updated) -> str:
    counts = {
        name.removeprefix("set_aside_"): count
        for name, count in result.metrics.items()
        if name.startswith("set_aside_")
    }
    return ", ".join(f"{count:g} replies ({reason})" for reason, count in counts.items())
