"""A run's folder: its manifest, its lock, its screenshots and its checkpoints."""

import fcntl
import hashlib
import os
import re
import shutil
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import msgspec

from dart._support.files import create_whole, replace_when_whole, try_lock, try_writing
from dart._support.images import png_flaw, png_size
from dart.actors import ErrorDict, Fault
from dart.actors._forks import kept_from_forks
from dart.config import ConfigError
from dart.records import Image
from dart.store._blob_pins import BlobPins, pins_of

FORMAT = 1
PARTIAL_CHECKPOINT = ".partial"
_BLOB = re.compile(r"[0-9a-f]{64}\.png")
_CHECKPOINT = re.compile(r"v([0-9]{6,})")
_CONTENTS = """run.json vms.json scratch lock dart.db dart.db-wal dart.db-shm blobs checkpoints logs
    evaluations trial try metrics start"""


class Manifest(msgspec.Struct, kw_only=True):
    """Says where the run's rows are."""

    format: int = FORMAT
    id: str
    model: str
    store_url: str
    """Without its password. Empty for SQLite."""
    config_files: list[str]
    """Relative to the folder and absolute, so that either may move."""
    starts: int = 0
    store_ready: bool = False
    error: ErrorDict | None = None
    """What stopped the run, when the store could not be told."""


class _Format(msgspec.Struct):
    format: int


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.database = self.path / "dart.db"
        self.logs = self.path / "logs"
        self._manifest = self.path / "run.json"

    def read_manifest(self) -> Manifest | None:
        try:
            data = self._manifest.read_bytes()
            if (found := msgspec.json.decode(data, type=_Format).format) > FORMAT:
                raise ConfigError(f"{self._manifest}: has the newer format {found}. Upgrade dart.")
            return msgspec.json.decode(data, type=Manifest)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"{self._manifest}: cannot be read as a dart run ({error}). "
                "Restore the file, or use another folder."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        with replace_when_whole(self._manifest) as file:
            file.write(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")

    def owns(self, path: Path) -> bool:
        """Whether `path` is, or lies in, something that the run keeps."""
        path = path.resolve()
        home = self.path.resolve()
        return any(path.is_relative_to(home / name) for name in _CONTENTS.split())

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Create the folder, and keep other runs out of it. The lock ends with the process."""
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            file = (self.path / "lock").open("ab")
        except OSError as error:
            raise ConfigError(
                f"{self.path}: cannot be written ({error.strerror}). Choose another run.dir."
            ) from None
        with file, kept_from_forks(file.fileno()):
            for _ in range(10):  # `status` takes the lock for an instant
                if try_lock(file.fileno()):
                    yield
                    return
                time.sleep(0.02)
            raise ConfigError(
                f"{self.path}: another dart is running here. Stop it, or choose another run.dir."
            )

    @contextmanager
    def keep_runs_out(self) -> Iterator[None]:
        """Keep a run from starting here, without writing anything or looking like one."""
        lock = self.path / "lock"
        with lock.open("rb") if lock.exists() else nullcontext() as file:
            if file and not try_lock(file.fileno(), fcntl.LOCK_SH):
                raise ConfigError(f"{self.path}: a run has just started here. Try again.")
            yield

    def try_writing(self) -> None:
        """Raise unless every folder that an episode writes to can be written."""
        for folder in (self.path, self.path / "blobs", self.path / "scratch"):
            if folder == self.path or folder.exists():
                try_writing(folder)

    def is_live(self) -> bool:
        try:
            with (self.path / "lock").open("rb") as file:
                return not try_lock(file.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    @property
    def pins(self) -> BlobPins:
        return pins_of(self.path)

    def image_sizes(self) -> dict[str, int]:
        sizes: dict[str, int] = {}
        for prefix_folder in (self.path / "blobs").glob("??/"):
            with os.scandir(prefix_folder) as entries:
                files = (entry for entry in entries if _BLOB.fullmatch(entry.name))
                sizes |= {file.name.removesuffix(".png"): file.stat().st_size for file in files}
        return sizes

    def image_path(self, sha256: str) -> Path:
        return self.path / f"blobs/{sha256[:2]}/{sha256}.png"

    @staticmethod
    def name_image(png: bytes) -> Image:
        if (size := png_size(png)) is None:
            raise Fault(f"the screenshot {png_flaw(png)}", boundary="environment")
        return Image(hashlib.sha256(png).hexdigest(), *size)

    def save_image(self, png: bytes, image: Image | None = None) -> Image:
        """Blocks until the file is durable. Equal screenshots are stored once."""
        image = image or self.name_image(png)
        self.pins.note_saving(image.sha256)
        if not (path := self.image_path(image.sha256)).exists():
            create_whole(path, png)
            self.pins.note_written(len(png))
        return image

    def checkpoint(self, version: int) -> Path:
        return self.path / "checkpoints" / f"v{version:06d}"

    def newest_checkpoint(self) -> int:
        """The highest version that has a folder, or 0."""
        names = (_CHECKPOINT.fullmatch(path.name) for path in self.path.glob("checkpoints/v*"))
        return max((int(named[1]) for named in names if named), default=0)

    def remove_partial_checkpoint(self) -> None:
        """Give back the room that a checkpoint which could not be finished takes up."""
        shutil.rmtree(self.path / "checkpoints" / PARTIAL_CHECKPOINT, ignore_errors=True)

    def remove_checkpoints(self, *, below: int, keep: Collection[int]) -> None:
        for path in (self.path / "checkpoints").glob("v*"):
            named = _CHECKPOINT.fullmatch(path.name)
            if named and (version := int(named[1])) < below and version not in keep:
                shutil.rmtree(path, ignore_errors=True)
