"""Removes a run's containers once the run has died, however it did.

Run as `python -m dart.envs.osworld.docker._janitor START`. The run holds the other end of its
standard input. Containers are not the run's descendants, so nothing else would end them.
"""

import sys

import anyio

from dart.envs.osworld.docker._api import START_LABEL, Daemon

_SECOND_LOOK_SECONDS = 3
"""A request to create a container can outlast the run that sent it."""


async def _remove_containers(start: str) -> None:
    daemon = Daemon()
    for delay in (0, _SECOND_LOOK_SECONDS):
        await anyio.sleep(delay)
        for container in await daemon.labelled(START_LABEL, start):
            await daemon.remove(container)


if __name__ == "__main__":
    sys.stdin.buffer.read()
    anyio.run(_remove_containers, sys.argv[1])
