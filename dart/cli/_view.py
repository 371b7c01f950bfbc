"""`dart view`."""

import signal
from pathlib import Path

import anyio

from dart.cli._exit import FINISHED
from dart.config import ConfigError
from dart.report.viewer import serve_viewer

_USUAL_PORT = 8765


def view(folder: Path, port: int | None) -> int:
    if not 0 <= (port or 0) < 2**16:
        raise ConfigError(f"--port {port} is no port. Choose one up to 65535, or 0 for any.")
    anyio.run(_serve, folder, [_USUAL_PORT, 0] if port is None else [port])
    return FINISHED


async def _serve(folder: Path, ports: list[int]) -> None:
    async with anyio.create_task_group() as tasks:
        port = await tasks.start(serve_viewer, folder, ports)
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            print(f"Viewing {folder} at http://127.0.0.1:{port} until Ctrl-C.", flush=True)
            await anext(signals)
        tasks.cancel_scope.cancel()
