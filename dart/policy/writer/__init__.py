"""A child process that writes a model's folder, since that takes torch."""

import tempfile
from pathlib import Path

from msgspec import Struct

from dart._support.files import flush_to_disk
from dart.actors import open_worker
from dart.config import ConfigError

__all__ = ["Build", "write_model"]

_TIMEOUT = 4 * 3600  # a model may have to be downloaded


class Build(Struct, tag=True):
    """Call the user's `policy.builder`."""

    function: str
    config_file: str | None


class Write(Struct):
    """The request: do `job` into the empty `folder`. The answer is lines for the user."""

    job: Build
    folder: str


async def write_model(job: Build, folder: Path, log: Path) -> list[str]:
    """Make `folder`, which appears whole or not at all. Gives lines for the user."""
    # The worker's scratch folder is removed even if this process is killed.
    with _scratch_beside(folder) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        async with open_worker(
            "model writer",
            __name__,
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
