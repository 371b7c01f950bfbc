"""Files that survive a crash or a power cut, and telling them apart."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from dart._world import world


def flush_to_disk(path: Path) -> None:
    """For a folder, this makes the names in it durable."""
    world().flush(path)


@contextmanager
def replace_when_whole(path: Path) -> Iterator[BinaryIO]:
    """Write a file that is either whole or as it was. A pipe or device is written directly."""
    if path.exists() and not path.is_file():
        with path.open("wb") as stream:
            yield stream
        return
    path = path.resolve()
    new_folders = [folder for folder in path.parents if not folder.exists()]
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
        flush_to_disk(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for entry in (path, *new_folders):
        flush_to_disk(entry.parent)


def weights_digest(folder: Path) -> str:
    """A short hash of a checkpoint's safetensors files."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
