"""Getting `policy.model` ready to be loaded."""

from contextlib import suppress
from pathlib import Path

import anyio

from dart.app._progress import Observer
from dart.config import Config, ConfigError, place_of
from dart.policy.writer import Build, write_model
from dart.store import RunFolder


async def prepare_model(config: Config, observer: Observer) -> Config:
    """Build the model if that is asked for. Go on with the config that this gives."""
    if config.policy.builder:
        await _build(config, observer)
    return config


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
    job = Build(policy.builder, str(config.origin.file) if config.origin.file else None)
    with suppress(FileExistsError):  # another run has built it meanwhile
        await write_model(job, folder, RunFolder(config.run.dir).logs / "model.log")
