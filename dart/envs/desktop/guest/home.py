"""Writing the home at the start, and reading it at the end."""

import base64
import os
import stat
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

HOME = Path("/home/user")

_FOLDERS = ("Desktop", "Documents", "Downloads")
_MAX_FILE_BYTES = 4 * 2**20
_MAX_BYTES = 32 * 2**20
_MAX_ENTRIES = 2000
_MAX_DEPTH = 20


def furnish() -> None:
    """Give the applications their settings, which come in the archive that holds this code."""
    with zipfile.ZipFile(Path(__file__).parents[1]) as archive:
        for name in archive.namelist():
            if name.startswith("settings/home."):
                write(HOME / name.removeprefix("settings/home"), archive.read(name))
            elif name.startswith("settings/"):
                write(HOME / ".config" / name.removeprefix("settings/"), archive.read(name))
    write(HOME / ".Xauthority", b"")
    for folder in _FOLDERS:
        (HOME / folder).mkdir()


def write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)


def read_home() -> dict[str, Any]:
    """List the folders nearest the top first, so that litter deep down crowds nothing out."""
    files: dict[str, str] = {}
    folders = [Path()]
    executables = []
    size = 0
    for folder in folders:
        for name in _names_in(HOME / folder):
            path = folder / name
            if len(files) + len(folders) > _MAX_ENTRIES:
                break
            with suppress(OSError):
                found = (HOME / path).lstat()
                if stat.S_ISDIR(found.st_mode):
                    if not name.startswith(".") and len(path.parts) < _MAX_DEPTH:
                        folders.append(path)
                elif stat.S_ISREG(found.st_mode) and size < _MAX_BYTES:
                    content = read_file(HOME / path, _MAX_FILE_BYTES)
                    size += len(content)
                    files[str(path)] = base64.b64encode(content).decode()
                    if found.st_mode & stat.S_IXUSR:
                        executables.append(str(path))
    return {"files": files, "folders": list(map(str, folders[1:])), "executables": executables}


def read_file(path: Path, most: int) -> bytes:
    """Raise `OSError` unless it is a plain file of at most so many bytes. A pipe never blocks."""
    with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        found = os.fstat(file.fileno())
        if not stat.S_ISREG(found.st_mode) or found.st_size > most:
            raise OSError(f"{path} is no plain file of at most {most} bytes")
        return file.read(most)


def _names_in(folder: Path) -> list[str]:
    """A name that is not UTF-8 cannot be one that a check asks for."""
    try:
        return sorted(path.name for path in folder.iterdir() if path.name.isprintable())
    except OSError:
        return []
