"""`dart view`."""

import gc
import signal
import sys
from pathlib import Path

import anyio

from dart._support.images import MIN_PIXELS
from dart.cli._exit import FINISHED
from dart.config import ConfigError
from dart.report.viewer import serve_viewer

_USUAL_PORT = 8765
_SWITCH_SECONDS = 0.0005
"""With Python's 5 ms, each step of a request would wait that long for a thread that adds up."""


def view(folders: list[Path], port: int | None, max_pixels: int | None = None) -> int:
    if not 0 <= (port or 0) < 2**16:
        raise ConfigError(f"--port {port} is no port. Choose one up to 65535, or 0 for any.")
    if max_pixels is not None and not MIN_PIXELS <= max_pixels < 10**9:
        raise ConfigError(
            f"--max-pixels {max_pixels} is no size of an image. Give the max_pixels that the "
            f"trajectories were recorded with, which is at least {MIN_PIXELS}."
        )
    sys.setswitchinterval(_SWITCH_SECONDS)
    anyio.run(_serve, folders, [_USUAL_PORT, 0] if port is None else [port], max_pixels)
    return FINISHED


async def _serve(folders: list[Path], ports: list[int], max_pixels: int | None) -> None:
    async with anyio.create_task_group() as tasks:
        port = await tasks.start(serve_viewer, folders, ports, max_pixels)
        gc.freeze()  # or each full collection would walk all the runs, and hold up a request
        named = ", ".join(map(str, folders))
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            print(f"Viewing {named} at http://127.0.0.1:{port} until Ctrl-C.", flush=True)
            await anext(signals)
        tasks.cancel_scope.cancel()
