"""Writes the stored run that every later release must open, and what it must find in it.

Once a release is out its fixture never changes. Give a new format a new NAME.

Usage: python scripts/write_stored_run.py NAME
"""

import itertools
import json
import shutil
import sqlite3
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import anyio
import msgspec

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT), str(ROOT / "tests")]

from support.fake_env import Hooks  # noqa: E402
from support.runs import game_config, png, stored_episodes, stored_summary  # noqa: E402

import dart  # noqa: E402
from dart.actors import Fault  # noqa: E402
from dart.store import open_for_run  # noqa: E402
from dart.testing import (  # noqa: E402
    FakeLearner,
    FakeVllm,
    by_seed,
)

SETTINGS = ["env.observe=screenshot", "rollout.group_size=3", "eval.episodes=2", "data.pool=true"]
SETTINGS += ["train.groups_per_update=2", "train.max_staleness=0"]


class Eventful(Hooks):
    """The third attempt faults. The third pass is lost whole, so that the pool steps in."""

    def __init__(self):
        super().__init__()
        self._colours = itertools.cycle(["red", "green", "blue"])
        self._instances = []

    async def on_open(self, task, seed):
        self.screenshot = png(next(self._colours))
        if len(self.opened) == 3:
            raise ConnectionResetError("the VM went away 🎯")
        if seed % 2 == 0 and seed not in self._instances:
            self._instances.append(seed)

    def reward(self, typed):
        return 0.0 if 4 < len(self._instances) < 7 else super().reward(typed)


def sometimes_long(request):
    """A long step is stored deflated."""
    status, body = by_seed(request)
    return status, body | ({} if request["seed"] % 3 else {"prompt_token_ids": [151655] * 1000})


async def play(home):
    learner = FakeLearner(update_seconds=0.1)
    learner.script = [None, Fault("the learner died")]
    with FakeVllm() as server, learner:
        server.reply = sometimes_long
        await dart.arun(
            game_config(home, server, "env.observe=screenshot", "run.dir=earlier", hooks=Eventful())
        )
        more = ["rollout.passes=4", "data.pool_from=earlier", "store.keep_gib=1"]
        await dart.arun(config := game_config(home, server, *SETTINGS, *more, hooks=Eventful()))
    async with open_for_run(config) as (store, _):
        used = (await store.pruner.prune(2**30, training=True, pooling=True)).bytes_left
        await store.pruner.prune(used * 0.9, training=True, pooling=True)
        await store.end("finished")
    return config


def hide_paths(home):
    places = {home: "/project", sys.prefix: "/python", sys.base_prefix: "/python", ROOT: "/dart"}
    places[Path.home() / ".cache"] = "/cache"

    def hide(text):
        for place, name in places.items():
            text = text and text.replace(str(place), name)
        return text

    for file in (home / "run" / "run.json", home / "run" / "logs" / "dart.jsonl"):
        file.write_text(hide(file.read_text()))
    columns = ["runs.settings", "episodes.fault", "incidents.error", "pool.source"]
    with closing(sqlite3.connect(home / "run" / "dart.db", isolation_level=None)) as db:
        db.create_function("hide", 1, hide)
        for table, column in (name.split(".") for name in columns):
            db.execute(f"UPDATE dart_{table} SET {column} = hide({column})")
        db.execute("VACUUM")
    for file in filter(Path.is_file, (home / "run").rglob("*")):
        assert not any(str(place).encode() in file.read_bytes() for place in places), file


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


async def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        config = await play(home := Path(scratch))
        hide_paths(home)
        summary, episodes = await stored_summary(config), await stored_episodes(config)
        assert summary.pool_episodes and summary.incidents and summary.episodes.fault
        assert len(summary.evals) > 1 and {one.pruned for one in episodes} == {True, False}
        status = json.dumps(msgspec.to_builtins(summary), indent=1).replace(scratch, "/project")
        (home / "status.json").write_text(status)
        (home / "export.jsonl").write_bytes(msgspec.json.Encoder().encode_lines(episodes))
        (home / "settings.json").write_text(json.dumps(SETTINGS))
        shutil.rmtree(home / "earlier")
        (out := ROOT / "tests" / "fixtures").mkdir(exist_ok=True)
        with tarfile.open(out / f"{name}.tar.xz", "w:xz") as archive:
            for part in ("run", "status.json", "export.jsonl", "settings.json"):
                archive.add(home / part, part, filter=anonymous)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    anyio.run(main, sys.argv[1])
