"""A small model server in a child process, for runs that have no vLLM."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec import Struct

from dart.actors import open_worker
from dart.config import Config

__all__ = ["open_embedded_server"]

_START_TIMEOUT = 3600  # the model may have to be downloaded


class Start(Struct):
    model: str
    device: str
    api_key: str


@asynccontextmanager
async def open_embedded_server(config: Config) -> AsyncIterator[tuple[str, str]]:
    """Gives the server's loopback address and its key."""
    request = Start(config.policy.model, config.policy.device, secrets.token_urlsafe())
    log = config.run.dir / "logs" / "policy.log"
    async with open_worker("model server", "dart.policy.embedded._server", log=log) as worker:
        port = await worker.call(request, int, timeout=_START_TIMEOUT)
        yield f"http://127.0.0.1:{port}", request.api_key
