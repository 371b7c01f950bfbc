"""What a run keeps: rows in SQLite or MySQL, and files in its folder."""

from dart.store._answers import Backlog, GroupProgress, GroupStats
from dart.store._folder import RunFolder
from dart.store._group_record import GroupRecord, Member
from dart.store._history import Imported
from dart.store._listing import BRIEF, Attempt, Times
from dart.store._open import check_database, open_for_reading, open_for_run
from dart.store._periods import settings_since, stored_periods
from dart.store._reader import Reader, pages_of_episodes
from dart.store._results import (
    Trial,
    compare,
    compare_rewards,
    reward_figures,
    same_instances,
    to_evaluation,
)
from dart.store._retention import keep_within_limit
from dart.store._rewards import decode_components
from dart.store._store import Store
from dart.store._successes import is_success_at_set, stored_success_at
from dart.store._warmup import is_warmup

__all__ = [
    "BRIEF",
    "Attempt",
    "Backlog",
    "GroupProgress",
    "GroupRecord",
    "GroupStats",
    "Imported",
    "Member",
    "Reader",
    "RunFolder",
    "Store",
    "Times",
    "Trial",
    "check_database",
    "compare",
    "compare_rewards",
    "decode_components",
    "is_success_at_set",
    "is_warmup",
    "keep_within_limit",
    "open_for_reading",
    "open_for_run",
    "pages_of_episodes",
    "reward_figures",
    "same_instances",
    "settings_since",
    "stored_periods",
    "stored_success_at",
    "to_evaluation",
]
