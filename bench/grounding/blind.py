"""Two ways to play the held-out episodes without seeing them."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import numpy as np
import PIL.Image
from msgspec.structs import replace

from dart.config import Config
from dart.config._needs import declared_by
from dart.envs import Environment, EnvProvider, create_provider, miniwob
from dart.envs.miniwob._provider import MiniWob
from dart.records import Action, Observation, Task
from dart.rollout._evaluations import evaluation_groups

_INSTRUCTION_HEIGHT = 50


def held_out_seeds(config: Config, task: Task) -> list[int]:
    return [group.seed for group in evaluation_groups(config, [task], 0)]


class _Disguised:
    """A page that is clicked and scored as ever, and shows another's screenshot."""

    def __init__(self, page: Environment, screenshot: bytes | None) -> None:
        self.act = page.act
        self.score = page.score
        self._page = page
        self._screenshot = screenshot

    async def observe(self) -> Observation:
        return replace(await self._page.observe(), screenshot=self._screenshot)


@declared_by(miniwob.create)
class Shuffled(MiniWob):
    """Each held-out episode shows the screenshot of the one before it."""

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        seeds = held_out_seeds(self.config, task)
        async with super().open(task, seeds[seeds.index(seed) - 1]) as other:
            shown = await other.observe()
        async with super().open(task, seed) as page:
            yield _Disguised(page, shown.screenshot)


async def best_fixed_point(config: Config) -> tuple[tuple[int, int], float]:
    """The pixel that the most held-out buttons cover, and the share that clicking it wins."""
    provider = create_provider(config)
    [task] = provider.tasks()
    seeds = held_out_seeds(config, task)
    async with anyio.create_task_group() as services:
        await services.start(provider.serve)
        buttons = np.sum([await _button_pixels(provider, task, seed) for seed in seeds], axis=0)
        y, x = map(int, np.unravel_index(buttons.argmax(), buttons.shape))
        rewards = [await _click(provider, task, seed, x, y) for seed in seeds]
        services.cancel_scope.cancel()
    return (x, y), sum(rewards) / len(rewards)


async def _button_pixels(provider: EnvProvider, task: Task, seed: int) -> np.ndarray:
    """Below the instruction, the button is all that is not white."""
    async with provider.open(task, seed) as page:
        seen = await page.observe()
    is_button = np.array(PIL.Image.open(io.BytesIO(seen.screenshot)).convert("L")) < 255
    is_button[:_INSTRUCTION_HEIGHT] = False
    return is_button


async def _click(provider: EnvProvider, task: Task, seed: int, x: int, y: int) -> float:
    async with provider.open(task, seed) as page:
        await page.act(Action("click", x, y))
        return await page.score("done")
