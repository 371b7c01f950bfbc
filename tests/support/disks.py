"""A real file system that is small enough to fill."""

import subprocess
from contextlib import contextmanager, suppress

import pytest


@contextmanager
def small_disk(folder, mib):
    """Mount one at `folder`, or skip the test where that is not allowed."""
    folder.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={mib}m", "tmpfs", folder]).returncode:
        pytest.skip("a small disk cannot be mounted here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk, but_kib=0):
    """Take up all its room, or nearly all. Gives the file that does so."""
    filler = disk / "filler"
    with suppress(OSError), filler.open("wb", 0) as file:
        while True:
            file.write(bytes(2**16))
    with filler.open("r+b") as file:
        file.truncate(filler.stat().st_size - but_kib * 2**10)
    return filler


def make_read_only(disk):
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
