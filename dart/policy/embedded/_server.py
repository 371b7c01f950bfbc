"""The embedded server's process."""

import socket
from functools import partial

import anyio
import uvicorn
from anyio.abc import TaskGroup
from transformers import AutoTokenizer

from dart._torch import load_model
from dart.actors import Fault, serve_parent
from dart.policy.embedded import Start
from dart.policy.embedded._engine import Engine
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._routes import Routes


async def _start(tasks: TaskGroup, request: Start) -> int:
    model = load_model(request.model, request.device)
    tokenizer = AutoTokenizer.from_pretrained(request.model)
    if not getattr(tokenizer, "chat_template", None):
        raise Fault(
            f"{request.model} has no chat template. Set policy.model to an instruct model.",
            retryable=False,
        )
    engine = Engine(ServedModel(model))
    app = Routes(request, engine, model, tokenizer).app()
    settings = uvicorn.Config(
        app, log_level="warning", lifespan="off", timeout_keep_alive=60, timeout_graceful_shutdown=1
    )
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    tasks.start_soon(engine.run)
    tasks.start_soon(uvicorn.Server(settings).serve, [listener])
    return int(listener.getsockname()[1])


async def _main() -> None:
    async with anyio.create_task_group() as tasks:
        await serve_parent(Start, partial(_start, tasks))
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(_main)
