"""What a run must keep through a crash. It reads the tables directly, and changes nothing."""

import hashlib
import json
import shutil
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from dart._support.files import weights_digest

_QUERIES = [
    "SELECT id, reward, length, group_id, member, unused FROM {}dart_episodes "
    "WHERE outcome = 'scored'",
    "SELECT episode_id, body FROM {}dart_steps ORDER BY number",
    "SELECT id, state, trained_version FROM {}dart_groups",
    "SELECT number, name, episodes FROM {}dart_versions",
]


@dataclass
class Contents:
    episodes: dict = field(default_factory=dict)
    """The scored ones: reward, number of steps, group, member and a hash of the steps."""
    unused: set = field(default_factory=set)
    ready: int = 0
    trained: dict = field(default_factory=dict)
    """The version that each group went into."""
    versions: dict = field(default_factory=dict)
    """The name of each, and how many episodes it took."""

    @property
    def newest(self):
        return max(self.versions, default=0)


def read_contents(run, mysql=None, database=""):
    manifest = run / "run.json"
    if not (manifest.exists() and json.loads(manifest.read_text())["store_ready"]):
        return Contents()
    if mysql:
        tables = [mysql.execute(query.format(f"{database}.")) for query in _QUERIES]
    else:
        with tempfile.TemporaryDirectory() as copy:  # recovering the original is the resume's job
            for path in run.glob("dart.db*"):
                shutil.copy(path, copy)
            with closing(sqlite3.connect(f"{copy}/dart.db")) as connection:
                tables = [connection.execute(query.format("")).fetchall() for query in _QUERIES]
    episodes, steps, groups, versions = tables
    hashes = {}
    for episode, body in steps:
        hashes[episode] = hashlib.sha256(hashes.get(episode, b"") + body).digest()
    return Contents(
        {row[0]: (*row[1:5], hashes.get(row[0])) for row in episodes},
        {row[0] for row in episodes if row[5]},
        sum(state == "ready" for _, state, _ in groups),
        {group: version for group, _, version in groups if version},
        {number: tuple(rest) for number, *rest in versions},
    )


def read_log(run, start=0):
    with suppress(FileNotFoundError), (run / "logs" / "dart.jsonl").open("rb") as log:
        log.seek(start)
        return [json.loads(line) for line in log if line.endswith(b"\n")]
    return []


def store_problems(run, before, now):
    for event in read_log(run):
        if event["event"] == "scored":
            found = now.episodes.get(event["id"])
            if not (found and found[-1] and found[:2] == (event["reward"], event["steps"])):
                yield f"lost: the log has {event['id']} as scored, and the store has {found}"
        if event["event"] == "update" and event["version"] not in now.versions:
            yield f"lost: the log has version {event['version']}, and the store does not"
    for kind in ("episodes", "trained", "versions"):
        for key, was in getattr(before, kind).items():
            if (found := getattr(now, kind).get(key)) != was:
                yield f"changed: {kind} had {key} as {was}, and has {found}"
    for member, count in Counter(one[2:4] for one in now.episodes.values()).items():
        if count > 1:
            yield f"repeated: {member} is scored {count} times"
    # A group that is trained again is missing from the first version's count.
    used = Counter(
        now.trained.get(one[2]) for key, one in now.episodes.items() if key not in now.unused
    )
    for number, (_, episodes) in now.versions.items():
        if used[number] != episodes:
            yield f"retrained: version {number} took {episodes} episodes, and owns {used[number]}"
    if now.newest:
        folder = run / "checkpoints" / f"v{now.newest:06d}"
        named = now.versions[now.newest][0].endswith(weights_digest(folder))
        if not (named and (folder / "state" / ".metadata").exists()):
            yield f"checkpoint: {folder} is not what its version names"


def file_problems(run, temporary, *, finished):
    """A crash may leave the checkpoint that it cut off, which the next save replaces."""
    allowed = [] if finished else [run / "checkpoints" / ".partial"]
    for path in (*run.rglob("*.partial"), *temporary.iterdir()):
        if path not in allowed and not _is_cache(path):
            yield f"leftover: {path}"


def _is_cache(path):
    return path.name.startswith("torchinductor_")  # one for each user, however many runs


def processes_in(folder):
    """Children inherit the working folder, also when they lose their parent."""
    found = psutil.process_iter(["cwd"])
    return [one for one in found if one.info["cwd"] and Path(one.info["cwd"]) == folder.resolve()]
