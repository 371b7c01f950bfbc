"""Files that survive a crash or a power cut, their locks and their hashes."""

import fcntl
import hashlib
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from dart._support.runtime import runtime

_DESCRIPTORS = Path("/proc/self/fd")
_HAS_DESCRIPTORS = _DESCRIPTORS.is_dir()


def flush_to_disk(path: Path) -> None:
    """For a folder, this makes the names in it durable."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        runtime().flush(descriptor)
    finally:
        os.close(descriptor)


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
        with _named_when_whole(partial) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    for entry in (path, *new_folders):
        flush_to_disk(entry.parent)


def create_whole(path: Path, data: bytes) -> None:
    """For a file whose name fixes its content. It makes half the system calls of replacing one."""
    if (nameless := _open_nameless(path.parent)) is None:
        with replace_when_whole(path) as file:
            file.write(data)
        return
    with os.fdopen(nameless, "wb") as file, suppress(FileExistsError):
        file.write(data)
        _give_name(file, path)
    flush_to_disk(path.parent)


@contextmanager
def _named_when_whole(path: Path) -> Iterator[BinaryIO]:
    """Where a file can be written without a name, a kill leaves no part of it behind."""
    nameless = _open_nameless(path.parent)
    with path.open("wb") if nameless is None else os.fdopen(nameless, "wb") as file:
        yield file
        if nameless is not None:
            return _give_name(file, path)
        file.flush()
        flush_to_disk(path)


def _give_name(nameless: BinaryIO, path: Path) -> None:
    nameless.flush()
    runtime().flush(descriptor := nameless.fileno())
    # Only when it is given a descriptor does it follow the link.
    os.link(f"{_DESCRIPTORS}/{descriptor}", path, src_dir_fd=descriptor)


def _open_nameless(folder: Path) -> int | None:
    if sys.platform == "linux" and _HAS_DESCRIPTORS:
        with suppress(OSError):  # NFS, for one, cannot
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666)
    return None


def try_writing(folder: Path) -> None:
    """Raise unless the disk takes as much as a large screenshot."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        for _ in range(2**9):
            file.write(os.urandom(2**12))  # a file system may compress anything else
        runtime().flush(file.fileno())


def has_room(folder: Path) -> bool:
    """Whether a few small files could be made there now."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(2**17))
    except OSError:
        return False
    return True


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def weights_digest(folder: Path) -> str:
    """A short hash of a checkpoint's safetensors files."""
    digest = hashlib.sha256()
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:12]
