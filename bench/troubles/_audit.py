"""What a run must have left. It reads the files with no code of dart's."""

import json
import shutil
import sqlite3
import tempfile
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Scored(NamedTuple):
    """A scored episode's row."""

    id: str
    task: str
    member: int
    reward: float


def stored_scores(run: Path) -> list[Scored]:
    """Read a stopped run's scored episodes from a copy, which leaves a crash's journal as it is."""
    query = "SELECT id, task_id, member, reward FROM dart_episodes WHERE outcome = 'scored'"
    if not (run / "dart.db").exists():
        return []
    with tempfile.TemporaryDirectory() as folder:
        for name in ("dart.db", "dart.db-wal"):
            with suppress(FileNotFoundError):
                shutil.copy(run / name, folder)
        with closing(sqlite3.connect(Path(folder, "dart.db"))) as database:
            return [Scored(*row) for row in database.execute(query)]


def reported_scores(run: Path) -> set[str]:
    """Give the ids of the episodes that the run's log calls scored."""
    log = run / "logs" / "dart.jsonl"
    ids = set()
    for line in log.read_bytes().splitlines() if log.exists() else []:
        with suppress(ValueError):  # a full disk cuts lines off
            event = json.loads(line)
            if event["event"] == "scored":
                ids.add(event["id"])
    return ids


def audit_episodes(
    stored: Sequence[Scored],
    *,
    right_rewards: Mapping[str, float],
    group_size: int,
    reported: Collection[str],
    given_up: Collection[str],
) -> list[str]:
    """List the violations of a finished run, which was to play one group of each task.

    `reported` has the ids of episodes that were ever called scored, and `given_up` the tasks that
    the run names as not played in full.
    """
    planned = [(task, member) for task in right_rewards for member in range(group_size)]
    times = Counter((row.task, row.member) for row in stored)
    kept = {row.id for row in stored}
    found = {
        "wrong reward": [
            f"{row.task}/{row.member} got {row.reward}"
            for row in stored
            if row.reward != right_rewards.get(row.task)
        ],
        "lost, and not named as given up": [
            f"{task}/{member}"
            for task, member in planned
            if not times[task, member] and task not in given_up
        ],
        "scored more often than planned": [
            f"{task}/{member}"
            for (task, member), count in times.items()
            if count > planned.count((task, member))
        ],
        "lost after it was reported as scored": sorted(set(reported) - kept),
    }
    return [f"{kind}: {len(cases)}, such as {cases[0]}" for kind, cases in found.items() if cases]


def survivors(parent: psutil.Process, seconds: float) -> list[psutil.Process]:
    """Give the descendants of `parent` that are still alive after `seconds`."""
    deadline = time.monotonic() + seconds
    while True:
        alive = []
        for process in parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    alive.append(process)
        if not alive or time.monotonic() >= deadline:
            return alive
        time.sleep(0.1)
