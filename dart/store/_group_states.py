"""The one owner of a group's state. Every write of that column is made here.

    set_aside ◀─▶ open ─▶ complete ─▶ ready ─▶ trained
                             └──────────┴────▶ dropped, in a state that names the reason

`dart.records.GroupState` says what each state means.
"""

from collections.abc import Collection, Iterable, Mapping
from functools import cache

import msgspec
from sqlalchemy import ColumnElement, Connection, Update, bindparam, literal_column, update

from dart.records import Group, GroupState
from dart.store._tables import groups, in_run

TRANSITIONS: Mapping[GroupState, tuple[GroupState, ...]] = {
    # Written by the scheduler. A group is opened again only after a resume.
    "open": ("complete", "set_aside"),
    "set_aside": ("open",),
    # Written by the group filter. An evaluation's group stays complete, as does every group
    # while a run only collects.
    "complete": ("ready", "no_signal", "rejected", "too_small", "pruned"),
    # Written by the learner.
    "ready": ("trained", "stale", "no_signal", "rejected", "pool_full", "unusable", "non_finite"),
}
"""The states that may follow each state. A state that is no key here is final."""

UNFINISHED: tuple[GroupState, ...] = ("open", "set_aside")
"""The states of a group that has members left to play."""
PENDING: tuple[GroupState, ...] = ("open", "complete", "ready")
"""The states of a training group that is on its way to the learner."""
NEEDED_WHILE_COLLECTING: tuple[GroupState, ...] = ("open", "ready")
"""The states in which a group keeps its steps although the run has no learner."""


class IllegalTransition(Exception):
    """A write would move a group against `TRANSITIONS`, which is a bug in dart."""


def state_in(states: Iterable[GroupState]) -> ColumnElement[bool]:
    """The SQL condition that a group is in one of `states`, with no parameters to bind."""
    return groups.c.state.in_([literal_column(f"'{state}'") for state in states])


def first_row(group: Group) -> dict[str, object]:
    """The row of a new group. It must be inserted only if absent, so that a repeat is harmless."""
    return {**msgspec.structs.asdict(group), "state": "open"}


def locked_state(db: Connection, run_id: str, group_id: str) -> GroupState | None:
    """A group's state, which no other transaction can change until this one ends."""
    row = db.execute(_CURRENT_ROW, {"run": run_id, "key": group_id}).first()
    return row.state if row else None


class Transition:
    """One write that moves groups to `state`, through all the attempts of its transaction.

    `Database.transact` repeats a write whose answer was lost, and by then another task may have
    moved the groups further. Such a repeat changes nothing and is no error.
    """

    def __init__(
        self, run_id: str, state: GroupState, columns: Mapping[str, Mapping[str, object]]
    ) -> None:
        """`columns` has each group's id, with the other columns to set along with its state."""
        self._run_id = run_id
        self._state = state
        self._columns = columns
        self._attempts = 0

    def apply(self, db: Connection) -> None:
        """Raises `IllegalTransition` unless each group moves, or has made this move already."""
        self._attempts += 1
        for group_id, columns in self._columns.items():
            key = {"run": self._run_id, "key": group_id}
            values = {"state": self._state, **columns}
            if not db.execute(_move_to(self._state), key | values).rowcount:
                self._require_repeat(db, key, values)

    def _require_repeat(
        self, db: Connection, key: Mapping[str, str], values: Mapping[str, object]
    ) -> None:
        row = db.execute(_CURRENT_ROW, key).mappings().first()
        if row is None:
            raise IllegalTransition(f"there is no group {key['key']} to become {self._state}")
        already_written = all(row[name] == value for name, value in values.items())
        moved_on = self._attempts > 1 and row["state"] in _reachable_from(self._state)
        if not (already_written or moved_on):
            raise IllegalTransition(
                f"the group {key['key']} is {row['state']}, and cannot become {self._state}"
            )


_ONE_GROUP = (in_run(groups), groups.c.id == bindparam("key"))
# Without the lock, MySQL would answer from a snapshot that may be older than the update's view.
_CURRENT_ROW = groups.select().where(*_ONE_GROUP).with_for_update()


@cache
def _move_to(state: GroupState) -> Update:
    """The old state is checked by the update itself, so the usual path reads nothing."""
    sources = [source for source, targets in TRANSITIONS.items() if state in targets]
    return update(groups).where(*_ONE_GROUP, state_in(sources))


def _reachable_from(state: GroupState) -> Collection[GroupState]:
    reached: set[GroupState] = set()
    frontier = [state]
    while frontier:
        following = set(TRANSITIONS.get(frontier.pop(), ())) - reached
        reached |= following
        frontier += following
    return reached
