"""Reading what the release recorded, and what a run has stored."""

import json
import sqlite3
import tarfile
import warnings
from contextlib import closing
from pathlib import Path

DATA = Path(__file__).with_name("data")
TRAINED_RUN = DATA / "trained-run.tar.xz"
"""A project whose run the real learner trained, interrupted at version 3."""
SCREENSHOT_RUN = DATA.parents[1] / "fixtures" / "run-0002.tar.xz"
"""A run with screenshots, faults and incidents."""


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_text())


def unpack(archive, folder):
    with tarfile.open(archive) as opened:
        opened.extractall(folder, filter="data")
    return folder


def select(run, query):
    with closing(sqlite3.connect(run / "dart.db")) as database:
        return database.execute(query).fetchall()


def checkpoint_state(checkpoint):
    """The tensors in a checkpoint's `state/`, by key."""
    import torch
    from torch.distributed.checkpoint import FileSystemReader, load

    entries = FileSystemReader(checkpoint / "state").read_metadata().state_dict_metadata
    state = {key: torch.empty(entry.size) for key, entry in entries.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        load(state, checkpoint_id=checkpoint / "state")
    return state
