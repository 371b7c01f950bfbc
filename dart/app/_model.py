"""Getting `policy.model` ready to be loaded."""

from contextlib import suppress
from pathlib import Path

import anyio
from msgspec.structs import replace

from dart.app._download import download_model
from dart.app._progress import Observer
from dart.app._start import with_start
from dart.config import Config, ConfigError, place_of
from dart.policy.writer import Build, write_model
from dart.store import RunFolder


async def prepare_model(config: Config, observer: Observer) -> Config:
    """Build, copy or download the model, as needed. Go on with the config that this gives."""
    if config.policy.builder:
        await _build(config, observer)
    config = await with_start(config, observer)
    await download_model(config, observer)
    return config


def without_training(config: Config, folder: Path) -> Config:
    """Return a config that only plays episodes, into `folder`."""
    return replace(
        config,
        warmup=None,
        teacher=None,
        train=None,
        data=replace(config.data, filter="", pool_from=()),
        run=replace(config.run, dir=folder),
    )


async def _build(config: Config, observer: Observer) -> None:
    policy = config.policy
    folder = Path(policy.model)
    if not folder.is_absolute():
        raise ConfigError(
            f"{place_of(config, 'policy.builder')} writes a folder, and policy.model is the name "
            f'{policy.model!r}. Write a path, such as "./{folder.name}".'
        )
    if await anyio.Path(folder).exists():
        return
    observer.tell(f"Building {folder} with {policy.builder}.")
    if RunFolder(config.run.dir).newest_checkpoint():
        message = "This run's checkpoints fit the new folder only if it gets the same weights."
        observer.tell(message, warning=True)
    job = Build(policy.builder, str(config.origin.file) if config.origin.file else None)
    with suppress(FileExistsError):  # another run has built it meanwhile
        await write_model(job, folder, RunFolder(config.run.dir).logs / "model.log")
