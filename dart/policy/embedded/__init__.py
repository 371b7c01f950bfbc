"""A small model server in a child process, for runs that have no vLLM."""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import Struct
from structlog.typing import FilteringBoundLogger

from dart.actors import open_worker
from dart.config import Config

__all__ = ["open_embedded_server"]

_START_TIMEOUT = 3600  # the model may have to be downloaded


class Start(Struct):
    """What the server's process needs to load its model."""

    model: str
    device: str
    image_settings: dict[str, Any]
    api_key: str
    tool_parser: str = "hermes"
    family: str = ""
    config_file: str | None = None


class Started(Struct):
    """The answer to `Start`."""

    port: int
    notes: list[str]
    """Lines for the user, about what is switched off for this model."""


@asynccontextmanager
async def open_embedded_server(
    config: Config, log: FilteringBoundLogger
) -> AsyncIterator[tuple[str, str]]:
    """Run the embedded server beside the block, and give its loopback address and its key."""
    policy = config.policy
    key = secrets.token_urlsafe()
    request = Start(
        config.model_to_load,
        policy.device,
        config.image_settings,
        key,
        policy.tool_parser,
        policy.family,
        str(config.origin.file) if config.origin.file else None,
    )
    log_file = config.run.dir / "logs" / "policy.log"
    async with open_worker("model server", "dart.policy.embedded._server", log=log_file) as worker:
        started = await worker.call(request, Started, timeout=_START_TIMEOUT)
        for note in started.notes:
            log.info("model", message=note)
        yield f"http://127.0.0.1:{started.port}", request.api_key
