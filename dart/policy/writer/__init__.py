"""A child process that writes a model's folder, since that takes torch."""

import importlib.util
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec import Struct

from dart._support.files import flush_to_disk
from dart.actors import open_worker
from dart.config import ConfigError

__all__ = ["Build", "Copy", "Merge", "find_hub_adapter", "open_download", "write_model"]

_MODULE = "dart.policy.writer"
_TIMEOUT = 4 * 3600  # a model may have to be downloaded
_SLACK = 300


class Build(Struct, tag=True):
    """Call the user's `policy.builder`."""

    function: str
    config_file: str | None


class Merge(Struct, tag=True):
    """Write `model` with its adapters merged in."""

    model: str
    dtype: str
    """Empty for the base's. `auto` is that too, but float32 on a machine without a GPU."""
    family: str
    config_file: str | None


class Copy(Struct, tag=True):
    """Copy a whole model, without the state that a resume needs."""

    source: str
    links: bool = False
    """Whether the weights may be hard links, which take no room."""


class Write(Struct, tag=True):
    """Do `job` into the empty `folder`. The answer is lines for the user."""

    job: Build | Merge | Copy
    folder: str


class Fetch(Struct, tag=True):
    """Download `model` if it is an adapter on the Hub. The answer is its folder, or empty."""

    model: str


class Download(Struct, tag=True):
    """Begin to download `model` or go on with it, and answer after at most `wait` seconds."""

    model: str
    wait: float


class Downloaded(Struct):
    """The answer to `Download`, in bytes."""

    done: int
    total: int
    has_ended: bool
    problem: str


@asynccontextmanager
async def open_download(
    model: str, log: Path
) -> AsyncIterator[Callable[[float], Awaitable[Downloaded]] | None]:
    """Give a function that downloads for some seconds, or None without the Hub's client."""
    if importlib.util.find_spec("huggingface_hub") is None:  # a vLLM elsewhere loads the model
        yield None
        return
    async with open_worker("model writer", _MODULE, log=log) as worker:
        yield lambda wait: worker.call(Download(model, wait), Downloaded, timeout=wait + _SLACK)


async def find_hub_adapter(model: str, log: Path) -> Path | None:
    """The downloaded folder of `model`, if that is an adapter's name on the Hub."""
    if importlib.util.find_spec("huggingface_hub") is None:  # a vLLM elsewhere loads the model
        return None
    async with open_worker("model writer", _MODULE, log=log) as worker:
        folder = await worker.call(Fetch(model), str, timeout=_TIMEOUT)
    return Path(folder) if folder else None


async def write_model(job: Build | Merge | Copy, folder: Path, log: Path) -> list[str]:
    """Make `folder`, which appears whole or not at all. Gives lines for the user."""
    # The worker's scratch folder is removed even if this process is killed.
    with _scratch_beside(folder) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        async with open_worker(
            "model writer",
            _MODULE,
            log=log,
            env={"TMPDIR": tempfile.gettempdir()},
            scratch=scratch,
        ) as worker:
            notes = await worker.call(Write(job, str(partial)), list[str], timeout=_TIMEOUT)
            _commit(partial, folder)
    return notes


def _scratch_beside(folder: Path) -> tempfile.TemporaryDirectory[str]:
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent)
    except OSError as error:
        raise ConfigError(
            f"{folder}: cannot be written ({error.strerror}). Choose another folder."
        ) from None


def _commit(partial: Path, folder: Path) -> None:
    try:
        partial.rename(folder)
    except OSError:
        if folder.exists():
            raise FileExistsError(f"{folder} was made by another program meanwhile") from None
        raise
    flush_to_disk(folder.parent)
