"""Finds tasks whose id is stored with another definition."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Connection

from dart.records import Task
from dart.store._rows import RunRows
from dart.store._tables import SCORED, episodes, tasks

TASK_ENCODER = msgspec.json.Encoder(enc_hook=str)
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def redefined_tasks(
    db: Connection, rows: RunRows, listed: Sequence[Task], stored_in: Path, folder: Path
) -> list[str]:
    """The ids of those `listed` that have scored training episodes of another definition.

    The definitions were stored by a run in `stored_in`, and `listed` are for one in `folder`.
    """
    by_id = {task.id: task for task in listed}
    played = rows.select(episodes, episodes.c.task_hash).where(episodes.c.split == "train", SCORED)
    is_played = played.where(episodes.c.task_hash == tasks.c.id_hash).exists()
    redefined = []
    for task_id, body in db.execute(rows.select(tasks, tasks.c.id, tasks.c.body).where(is_played)):
        task = by_id.get(task_id)
        if task is None or TASK_ENCODER.encode(task) == body:
            continue
        same_text = partial(_is_same_text, stored_in=stored_in, folder=folder, varies=task.varies)
        if not _is_same(msgspec.json.decode(body)["data"], task.data, same_text):
            redefined.append(task_id)
    return sorted(redefined)


def _is_same(was: Any, now: Any, same_text: Callable[[str, str], bool]) -> bool:
    """Compare stored JSON with a live value, whatever the order of its keys and sets."""
    if isinstance(was, dict) and isinstance(now, dict):
        named = {str(key): value for key, value in now.items()}
        return was.keys() == named.keys() and all(
            _is_same(was[key], named[key], same_text) for key in was
        )
    if isinstance(was, list) and isinstance(now, list | tuple):
        return len(was) == len(now) and all(
            _is_same(one, other, same_text) for one, other in zip(was, now, strict=True)
        )
    plain = msgspec.json.decode(TASK_ENCODER.encode(now))
    if isinstance(was, list) and isinstance(now, set | frozenset):
        return sorted(map(str, was)) == sorted(map(str, plain))
    if isinstance(was, str) and isinstance(plain, str):
        return same_text(was, plain)
    return bool(was == plain)


def _is_same_text(was: str, now: str, *, stored_in: Path, folder: Path, varies: bool) -> bool:
    """Neither an object's address in memory nor a move of the project makes another task."""
    if _ADDRESS.sub("", was) == _ADDRESS.sub("", now):
        return True
    if varies and was.startswith("file:///"):  # a page, which moves with its installation
        return was.rpartition("/")[2] == now.rpartition("/")[2]
    was = was.removeprefix("file://")
    now = now.removeprefix("file://")
    if not (was.startswith("/") and now.startswith("/")):
        return False
    return os.path.relpath(was, stored_in) == os.path.relpath(now, folder)
