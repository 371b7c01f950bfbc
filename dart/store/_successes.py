"""What counts as a success in a run, and the column that the experience pool finds them by."""

from collections.abc import Mapping
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Connection, case, false

from dart.config import Config
from dart.records import SUCCESS
from dart.store._rows import RunRows
from dart.store._tables import episodes, runs

SUCCESS_AT_IS_SET = "success_at_is_set"
"""The key in a run's settings that says whether the user chose `rollout.success_at`."""


def is_success_at_set(config: Config) -> bool:
    """Whether the user, or a plug-in's default, has said what a success is."""
    return "rollout.success_at" in config.origin.written or config.rollout.success_at != SUCCESS


def stored_success_at(settings: Mapping[str, Any]) -> float:
    """The least reward that counts as a success, in a run with these stored settings."""
    return float(settings.get("rollout", {}).get("success_at", SUCCESS))


def read_settings(db: Connection, rows: RunRows) -> dict[str, Any]:
    """The settings of the run's latest start, without secrets."""
    text = db.scalar(rows.select(runs, runs.c.settings))
    return msgspec.json.decode(text or "{}", type=dict[str, Any])


def mark_successes(
    db: Connection, rows: RunRows, success_at: float, *conditions: ColumnElement[bool]
) -> None:
    """Set `won_at` anew in the training episodes that meet `conditions` and have their steps."""
    won_at = case((episodes.c.reward >= success_at, episodes.c.started_at))
    whole = (episodes.c.split == "train", episodes.c.pruned == false())
    db.execute(rows.update(episodes, *whole, *conditions).values(won_at=won_at))
