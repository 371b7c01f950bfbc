"""A one-step game that is won by typing "a", with hooks through which tests break it."""

from contextlib import asynccontextmanager

import anyio
from msgspec.structs import replace

from dart.envs import EnvProvider
from dart.records import Observation


class Hooks:
    def __init__(self):
        self.open_now = self.most_open = 0
        self.opened = []
        self.screenshot = None

    async def on_open(self, task, seed):
        pass

    async def on_close(self):
        pass

    async def check(self):
        pass

    def reward(self, typed):
        return float(typed == "a")


class Game(EnvProvider):
    def __init__(self, config):
        super().__init__(config)
        self.hooks = config.env.options.get("hooks") or Hooks()

    def tasks(self):
        varies = self.config.env.options.get("varies", True)
        return [replace(task, varies=varies) for task in super().tasks()]

    async def check(self):
        await self.hooks.check()

    @asynccontextmanager
    async def open(self, task, seed):
        hooks = self.hooks
        hooks.opened.append((task.id, seed))
        hooks.open_now += 1
        hooks.most_open = max(hooks.most_open, hooks.open_now)
        try:
            await anyio.sleep(self.config.env.options.get("seconds", 0))
            await hooks.on_open(task, seed)
            yield _Round(hooks)
            await hooks.on_close()
        finally:
            hooks.open_now -= 1


class _Round:
    def __init__(self, hooks):
        self._hooks = hooks
        self._typed = None

    async def observe(self):
        return Observation("Type a.", screenshot=self._hooks.screenshot)

    async def act(self, action):
        self._typed = action.text
        return action.kind == "type"

    async def score(self, ending):
        return self._hooks.reward(self._typed)
