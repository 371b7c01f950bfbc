"""Every attempt as a line of JSON."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import msgspec

from dart._files import replace_when_whole
from dart.config import ConfigError
from dart.records import Episode
from dart.store import Reader


async def export_jsonl(reader: Reader, out: Path) -> int:
    """Gives the number of lines. An older file is replaced only once the new one is whole."""
    if reader.folder.owns(out):
        raise ConfigError(f"{out}: is one of the run's own files. Choose another --out.")
    count = 0

    def write(episode: Episode) -> None:
        nonlocal count
        file.write(msgspec.json.encode(episode) + b"\n")
        count += 1

    try:
        with nullcontext(sys.stdout.buffer) if _is_stdout(out) else replace_when_whole(out) as file:
            await reader.each_episode(write)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ConfigError(
            f"{out}: cannot be written ({error.strerror}). Choose another --out."
        ) from None
    return count


def _is_stdout(out: Path) -> bool:
    """Replacing the file behind /dev/stdout would undo the shell's `>>`."""
    return str(out) == "-" or (out.exists() and os.path.samestat(out.stat(), os.fstat(1)))
