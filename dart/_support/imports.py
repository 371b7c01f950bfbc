"""Importing large packages quickly."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collections() -> Iterator[None]:
    """Keep the garbage collector off what the block makes, during it and afterwards.

    It is for the start of a process, whose modules live as long as it does.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
