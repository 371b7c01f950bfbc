"""Playing an environment's episodes directly, with no model."""

from contextlib import asynccontextmanager

import anyio

import dart
from dart.envs import create_provider


def write(folder, text, *overrides):
    """Load a config that has `text`, and a model that nothing asks for."""
    (folder / "config.toml").write_text(f'run.dir = "run"\npolicy.model = "unused"\n{text}')
    return dart.load_config(folder / "config.toml", overrides)


@asynccontextmanager
async def serving(config):
    provider = create_provider(config)
    failure = None
    async with anyio.create_task_group() as services:
        for child in provider.services():
            await services.start(child.run)
        try:
            yield provider
        except Exception as exception:  # noqa: BLE001 - raised below, outside of a group
            failure = exception
        services.cancel_scope.cancel()
    if failure:
        raise failure


def episode_of(provider, name, seed=0):
    return provider.open(next(task for task in provider.tasks() if task.id == name), seed)
