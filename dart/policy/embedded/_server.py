"""The embedded server's process."""

from functools import partial

import anyio
from anyio.abc import TaskGroup

from dart._support.imports import without_collections
from dart._support.serving import serve_http
from dart.actors import serve_parent
from dart.policy.embedded import Start, Started

with without_collections():  # torch then loads a fifth faster
    from dart.models._chat import Chat
    from dart.models._inputs import InputBuilder
    from dart.models._load import find_family, load_model, pick_device
    from dart.policy.embedded._engine import Engine
    from dart.policy.embedded._model import ServedModel
    from dart.policy.embedded._paths import choose_paths
    from dart.policy.embedded._routes import MAX_BODY_MIB, Routes


async def _start(tasks: TaskGroup, request: Start) -> Started:
    """Load the model and start serving it."""
    device = pick_device(request.device)
    family = find_family(request.model, request.image_settings, request.family, request.config_file)
    model = load_model(family, request.model, device).to(device)
    input_builder = InputBuilder(family, model)
    chat = Chat(family, model)
    served = ServedModel(model, input_builder)
    notes = choose_paths(served, input_builder)
    engine = Engine(served)
    routes = Routes(request, engine, input_builder, chat)
    tasks.start_soon(engine.run)
    serve = partial(serve_http, routes.handle, routes.guard, max_body_mib=MAX_BODY_MIB)
    return Started(await tasks.start(serve), notes)


async def _main() -> None:
    async with anyio.create_task_group() as tasks:
        await serve_parent(Start, partial(_start, tasks))
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(_main)
