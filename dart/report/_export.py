"""Every attempt, or the successes as chats, in one file of JSON lines or Parquet."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

import msgspec

from dart._support.files import replace_when_whole
from dart.config import ConfigError, require_extra
from dart.records import Episode
from dart.report._chat import Chats
from dart.store import Reader


async def export_rows(
    reader: Reader,
    out: Path,
    format: str = "jsonl",
    *,
    successes: bool = False,
    valid_only: bool = False,
) -> int:
    """Gives the number of rows. An older file is replaced only once the new one is whole."""
    if reader.folder.owns(out):
        raise ConfigError(f"{out}: is one of the run's own files. Choose another --out.")
    chats = (
        Chats(reader.folder, await reader.settings(), valid_only=valid_only) if successes else None
    )
    count = 0

    def take(episode: Episode) -> None:
        nonlocal count
        for row in chats.rows(episode) if chats else [episode]:
            write(row)
            count += 1

    try:
        with (
            nullcontext(sys.stdout.buffer) if _is_stdout(out) else replace_when_whole(out) as file,
            _writer(file, format, chats) as write,
        ):
            await reader.each_episode(take)
    except BrokenPipeError:
        raise
    except OSError as error:
        if error.filename and reader.folder.owns(Path(error.filename)):
            raise ConfigError(
                f"{error.filename}: cannot be read ({error.strerror}). Restore it, or export "
                "again if a live run has just pruned it."
            ) from None
        raise ConfigError(
            f"{out}: cannot be written ({error.strerror or error}). Choose another --out."
        ) from None
    return count


def _writer(
    file: BinaryIO, format: str, chats: Chats | None
) -> AbstractContextManager[Callable[[object], object]]:
    if format == "jsonl":
        return nullcontext(lambda row: file.write(msgspec.json.encode(row) + b"\n"))
    require_extra("parquet")
    from dart.report._parquet import open_parquet

    return open_parquet(file, chats)


def _is_stdout(out: Path) -> bool:
    """Replacing the file behind /dev/stdout would undo the shell's `>>`."""
    return str(out) == "-" or (out.exists() and os.path.samestat(out.stat(), os.fstat(1)))
