"""Turns a hang into a failure, which a supervisor can act on."""

from collections.abc import Awaitable, Callable
from typing import NoReturn

import anyio

from dart.actors._errors import Fault, RemoteError


async def watchdog(
    name: str, probe: Callable[[], Awaitable[object]], *, interval: float, misses: int
) -> NoReturn:
    """Call `probe` every `interval` seconds, and raise once it fails `misses` times in a row.

    This turns a hang into a failure, so that a supervisor restarts the part. The probe needs a
    deadline of its own.
    """
    missed = 0
    while True:
        await anyio.sleep(interval)
        try:
            await probe()
            missed = 0
        except (Fault, RemoteError) as error:
            if (missed := missed + 1) >= misses:
                raise Fault(f"{name} has stopped answering") from error
