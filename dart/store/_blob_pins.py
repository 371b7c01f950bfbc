"""Which screenshots are in use although no row names them yet."""

import math
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class BlobPins:
    """Moments are counted, not timed, so that setting the clock cannot cost a screenshot."""

    def __init__(self, *, tracked: bool) -> None:
        self.written = 0
        """Bytes of screenshots and steps, since this start."""
        self._tracked = tracked
        self._lock = threading.Lock()
        self._moment = 0
        self._holds: dict[str, int] = {}
        self._saved: dict[str, int] = {}

    def hold(self, holder: str) -> None:
        """Whatever is saved from now on stays, until `holder` has stored the rows that name it."""
        if self._tracked:
            self._moment += 1
            self._holds.setdefault(holder, self._moment)

    def release(self, holder: str) -> None:
        self._holds.pop(holder, None)

    def note_saving(self, sha256: str) -> None:
        """Call it before looking for the file. It is then either gone already, or stays."""
        if self._tracked:
            with self._lock:
                self._saved[sha256] = self._moment

    def note_written(self, size: int) -> None:
        with self._lock:
            self.written += size

    def forget_settled(self) -> None:
        """Rows that are read after this name all that is needed and no longer noted here."""
        with self._lock:
            horizon = min(self._holds.values(), default=math.inf)
            self._saved = {name: at for name, at in self._saved.items() if at >= horizon}

    def delete_unless_saved(self, paths: Iterable[Path]) -> None:
        assert self._tracked
        for path in paths:
            with self._lock:
                if path.stem not in self._saved:
                    path.unlink(missing_ok=True)


_UNTRACKED = BlobPins(tracked=False)
_BY_FOLDER: dict[Path, BlobPins] = {}


def pins_of(folder: Path) -> BlobPins:
    """By path, since several parts of a run each have a `RunFolder` of their own."""
    return _BY_FOLDER.get(folder, _UNTRACKED)


@contextmanager
def track_pins(folder: Path) -> Iterator[None]:
    """For the holder of the folder's lock."""
    _BY_FOLDER[folder] = BlobPins(tracked=True)
    try:
        yield
    finally:
        del _BY_FOLDER[folder]
