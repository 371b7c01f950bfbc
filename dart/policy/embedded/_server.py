"""The embedded server's process."""

import socket
from functools import partial

import anyio
import uvicorn
from anyio.abc import TaskGroup

from dart.actors import serve_parent
from dart.models._chat import Chat
from dart.models._inputs import InputBuilder
from dart.models._load import find_family, load_model, pick_device
from dart.policy.embedded import Start
from dart.policy.embedded._engine import Engine
from dart.policy.embedded._model import ServedModel
from dart.policy.embedded._routes import Routes


async def _start(tasks: TaskGroup, request: Start) -> int:
    device = pick_device(request.device)
    family = find_family(request.model, request.image_settings, request.family, request.config_file)
    model = load_model(family, request.model, device).to(device)
    input_builder = InputBuilder(family, model)
    engine = Engine(ServedModel(model, input_builder))
    app = Routes(request, engine, input_builder, Chat(family, model)).app()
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
