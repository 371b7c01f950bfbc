"""A run that starts from an adapter or a checkpoint keeps whole weights of its own.

They lie in `start/<digest of the source>`, so a trial of another model overwrites nothing.
`start/source.json` says which of them the run's versions build on.
"""

import hashlib
import os
import shutil
from contextlib import suppress
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from dart._support.files import replace_when_whole, weights_digest
from dart.app._progress import Observer
from dart.config import Config, ConfigError, place_of, require_extra
from dart.config._models import (
    STARTS,
    is_adapter,
    is_checkpoint,
    is_start,
    may_be_hub_adapter,
    refuse_run_folder,
)
from dart.policy.writer import Copy, Merge, find_hub_adapter, write_model
from dart.store import RunFolder, open_for_reading


class _Source(msgspec.Struct):
    """What a run started from."""

    model: str
    beside_run: str
    """The same folder relative to the run's, since the two may be moved together."""
    digest: str


async def with_start(config: Config, observer: Observer) -> Config:
    """Return `config`, with `origin.start` if its model is an adapter or a checkpoint."""
    only_servers_load_it = config.policy.urls and not config.train
    if config.origin.start or only_servers_load_it:
        return config
    pinned = _pinned(config)
    if pinned and not _holds_weights(config.policy.model):
        config = _named_as_before(config, pinned)
        if _starts(config).joinpath(pinned.digest).is_dir():
            return _using(config, _starts(config) / pinned.digest)
    source = await _find_source(config)
    if not (pinned or is_adapter(source) or is_checkpoint(source)):
        return config
    if is_adapter(source) and config.policy.urls:
        raise ConfigError(
            f"{place_of(config, 'policy.model')} is an adapter, and the servers of policy.urls "
            f"need whole weights to train on. Run `dart merge {config.policy.model} --out FOLDER`, "
            "serve that folder, and name it in policy.model."
        )
    folder = _starts(config) / await anyio.to_thread.run_sync(_digest, source)
    if pinned and pinned.digest != folder.name and await _has_results(config):
        raise ConfigError(
            f"{config.policy.model}: has changed since the run in {config.run.dir} started from "
            "it. Restore it, move it away so that the run uses its copy, or choose another run.dir."
        )
    if not folder.is_dir():
        with suppress(FileExistsError):  # another command has written the same meanwhile
            await _write(config, source, folder, observer)
    return _using(config, folder)


def pin_start(config: Config) -> None:
    """Record what the run builds on, and delete other starts. Call it with the run's lock."""
    starts = _starts(config)
    digest = Path(config.origin.start).name
    earlier = _read_source(config)
    if earlier and earlier.digest != digest and RunFolder(config.run.dir).newest_checkpoint():
        raise ConfigError(
            f"{config.run.dir}: this run started from {earlier.model}, and policy.model is now "
            "another. Change it back, or choose another run.dir."
        )
    if digest:
        source = _Source(config.policy.model, _beside_run(config, config.policy.model), digest)
        with replace_when_whole(starts / "source.json") as file:
            file.write(msgspec.json.encode(source))
    elif earlier:
        (starts / "source.json").unlink()
    for other in starts.glob("*"):
        if is_start(other) and other.name != digest:
            shutil.rmtree(other, ignore_errors=True)


async def _find_source(config: Config) -> Path:
    """The folder of `policy.model`. For a whole model on the Hub, it is one that does not exist."""
    model = config.policy.model
    refuse_run_folder(Path(model))
    if model.startswith("/") and not await anyio.Path(model).is_dir():
        raise ConfigError(f"{place_of(config, 'policy.model')} names {model}, which is missing.")
    if may_be_hub_adapter(model):
        return await find_hub_adapter(model, _log(config)) or Path(model)
    return Path(model)


async def _write(config: Config, source: Path, folder: Path, observer: Observer) -> None:
    if not is_adapter(source):
        await write_model(Copy(str(source), links=True), folder, _log(config))
        return
    require_extra("train")
    observer.tell(f"Merging {config.policy.model} into its base, as {folder}.")
    train = config.train
    is_float32 = config.policy.device == "cpu" or (train and train.dtype == "float32")
    job = Merge(
        str(source),
        dtype="float32" if is_float32 else "auto",
        family=config.policy.family,
        config_file=str(config.origin.file) if config.origin.file else None,
    )
    for note in await write_model(job, folder, _log(config)):
        observer.tell(note, warning=True)


def _pinned(config: Config) -> _Source | None:
    """What the run started from, if `policy.model` still names that."""
    source = _read_source(config)
    if source is None:
        return None
    is_same = source.model == config.policy.model
    return source if is_same or source.beside_run == _beside_run(config, _path(config)) else None


def _holds_weights(model: str) -> bool:
    return any(Path(model).glob("*.safetensors"))


def _named_as_before(config: Config, pinned: _Source) -> Config:
    """A path such as `runs/a/checkpoints/v000009` reads as a Hub name once it is gone."""
    model = _path(config) if pinned.model.startswith("/") else pinned.model
    return replace(config, policy=replace(config.policy, model=model))


def _path(config: Config) -> str:
    beside = config.origin.file.parent if config.origin.file else Path()
    return str((beside / config.policy.model).resolve())


def _beside_run(config: Config, model: str) -> str:
    return os.path.relpath(model, config.run.dir) if model.startswith("/") else ""


def _read_source(config: Config) -> _Source | None:
    file = _starts(config) / "source.json"
    try:
        return msgspec.json.decode(file.read_bytes(), type=_Source)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{file}: cannot be read ({error}). Restore it.") from None


async def _has_results(config: Config) -> bool:
    folder = RunFolder(config.run.dir)
    if folder.newest_checkpoint():
        return True
    async with open_for_reading(folder.path, config.store.url) as reader:
        return bool((await reader.counts()).scored)


def _digest(source: Path) -> str:
    """A hash of the weights, and of the files that say how they are used."""
    digest = hashlib.sha256(weights_digest(source).encode())
    for file in sorted([*source.glob("*.json"), *source.glob("*.jinja")]):
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]


def _using(config: Config, start: Path) -> Config:
    return replace(config, origin=replace(config.origin, start=str(start)))


def _starts(config: Config) -> Path:
    return RunFolder(config.run.dir).path / STARTS


def _log(config: Config) -> Path:
    return RunFolder(config.run.dir).logs / "model.log"
