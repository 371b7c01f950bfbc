"""What a run keeps: rows in SQLite or MySQL, and files in its folder."""

from dart.store._folder import RunFolder
from dart.store._history import Imported
from dart.store._listing import Attempt, Times
from dart.store._open import check_database, open_for_reading, open_for_run
from dart.store._periods import settings_since
from dart.store._reader import Reader
from dart.store._results import Trial, compare
from dart.store._retention import keep_within_limit
from dart.store._store import Backlog, GroupProgress, GroupStats, Store

__all__ = [
    "Attempt",
    "Backlog",
    "GroupProgress",
    "GroupStats",
    "Imported",
    "Reader",
    "RunFolder",
    "Store",
    "Times",
    "Trial",
    "check_database",
    "compare",
    "keep_within_limit",
    "open_for_reading",
    "open_for_run",
    "settings_since",
]
