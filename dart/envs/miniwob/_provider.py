"""The coordinator's side of MiniWoB++."""

from contextlib import AbstractAsyncContextManager

from dart.config import Config
from dart.envs._base import Environment
from dart.envs._browser.provider import BrowserProvider
from dart.envs._browser.requests import Open
from dart.envs.miniwob._find import find_tasks
from dart.envs.miniwob._requests import OpenPage
from dart.records import Task


class MiniWob(BrowserProvider):
    """Plays each episode in a MiniWoB++ page."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, "dart.envs.miniwob._browser")

    def tasks(self) -> list[Task]:
        return find_tasks(self.config)

    def open(self, task: Task, seed: int) -> AbstractAsyncContextManager[Environment]:
        env = self.config.env

        def request_for(tab: int) -> Open:
            return OpenPage(tab, task.data["url"], seed, env.settle_after_reset, env.reload)

        return self.open_tab(request_for)
