"""The coordinator's side of a web app's episodes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from dart.actors import Child
from dart.config import Config, ConfigError, folder_of, place_of
from dart.envs._base import Check, Environment
from dart.envs._browser.provider import BrowserProvider, Tab
from dart.envs._options import read_options
from dart.envs.web._addresses import FILES, PORT, file_at, is_web_address, origin_of
from dart.envs.web._apps import Apps, require_up
from dart.envs.web._login import read_login
from dart.envs.web._options import Options
from dart.envs.web._requests import CHANGED_THE_SERVER, OpenApp
from dart.envs.web._rows import locate, read_row
from dart.records import Action, Ending, Observation, Task
from dart.tasks import table_tasks
from dart.tasks._table import BadRow, Row

_SHARED_STATE = (
    "A page sent a change to its server, where episodes that run at once may score each other's "
    "work. Set server or reset under [env.options], or shared = true if it keeps nothing."
)


class Web(BrowserProvider):
    """Plays each row in a fresh browser context, which can reach only that row's app."""

    def __init__(self, config: Config) -> None:
        super().__init__(config, "dart.envs.web.browser")
        self._options = options = read_options(config, Options)
        folder = folder_of(config)
        self._login = (
            read_login(folder / Path(options.login).expanduser()) if options.login else None
        )
        self._origins = [origin_of(entry) for entry in options.allow if is_web_address(entry)]
        self._folders = [
            str((folder / entry).resolve()) for entry in options.allow if not is_web_address(entry)
        ]
        self._has_warned = bool(options.has_an_instance_each or options.reset or options.shared)

    def tasks(self) -> list[Task]:
        return self._tasks

    @cached_property
    def _tasks(self) -> list[Task]:
        tasks = table_tasks(self.config, self.table_notes.append, self._check_row)
        rows = [read_row(task.data) for task in tasks]
        return [
            replace(task, varies=bool(row.setup), domain=str(row.domain or ""))
            for task, row in zip(tasks, rows, strict=True)
        ]

    @cached_property
    def _origins_of_rows(self) -> list[str]:
        return list(dict.fromkeys(origin_of(self._url_of(task)) for task in self._tasks))

    @cached_property
    def _apps(self) -> Apps:
        origins = [origin for origin in self._origins_of_rows if origin not in ("", FILES)]
        options = self._options
        if options.server and not (options.takes_a_port or self.config.env.urls or origins):
            place = place_of(self.config, "env.options")
            raise ConfigError(f"{place} has a server with no address. Put {PORT} in its command.")
        apps = Apps(self.config, options, origins)
        self.slots.resize(min(apps.most_at_once, self.config.env.max_concurrent))
        return apps

    def services(self) -> list[Child]:
        return [*self._apps.services(), *super().services()]

    async def check(self) -> None:
        await super().check()
        if FILES not in self._origins_of_rows:  # or else some rows can still be played
            await self._apps.check()

    def quick_checks(self) -> list[Check]:
        needs_no_app = self._options.server or FILES in self._origins_of_rows
        return [] if needs_no_app else [Check("app", self._reach_app)]

    @asynccontextmanager
    async def open(self, task: Task, seed: int) -> AsyncIterator[Environment]:
        url = self._url_of(task)
        if url.startswith(FILES):
            async with self._visit(task, url, seed) as visit:
                yield visit
        else:
            async with self._apps.lease(url) as leased, self._visit(task, leased, seed) as visit:
                yield visit

    @asynccontextmanager
    async def _visit(self, task: Task, url: str, seed: int) -> AsyncIterator["_Visit"]:
        origin = origin_of(url)
        is_file = origin == FILES
        login = self._login
        if login and not is_file and (self._options.takes_a_port or self.config.env.urls):
            login = login.moved_to(origin)

        def request_for(tab: int) -> OpenApp:
            return OpenApp(
                tab,
                task=read_row(task.data),
                url=url,
                seed=seed % 2**32,
                screen=self._options.screen,
                origins=self._origins if is_file else [origin, *self._origins],
                folders=[str(file_at(url).parent), *self._folders] if is_file else self._folders,
                background=list(self._options.background),
                login=login,
                settle=self.config.env.settle_after_reset,
                timeout=self.config.env.timeout,
            )

        async with self.open_tab(request_for) as tab:
            visit = _Visit(tab, "" if is_file else origin)
            yield visit
        if visit.changed_the_server and not self._has_warned:
            self._has_warned = True
            self.log.warning("shared_state", message=_SHARED_STATE)

    async def _reach_app(self) -> str:
        await self._apps.check()
        return "it takes connections"

    def _check_row(self, row: Row) -> None:
        url = self._locate(read_row(row).url)
        if PORT in url and not self._options.takes_a_port:
            raise BadRow(f"has {PORT} in its url, and env.options.server has none. Add it there.")
        is_elsewhere = is_web_address(url) and not url.startswith(FILES) and PORT not in url
        if is_elsewhere and self._options.takes_a_port:
            raise BadRow('has a whole address, and dart chooses the port. Write a path, like "/".')
        copies = [origin_of(copy) for copy in self.config.env.urls]
        if is_elsewhere and copies and origin_of(url) not in copies:
            raise BadRow('has an address that env.urls does not list. Write a path, like "/".')

    def _url_of(self, task: Task) -> str:
        return self._locate(task.data["url"], is_held_out="train" not in task.splits)

    def _locate(self, url: str, *, is_held_out: bool = False) -> str:
        files = (self.config.tasks.file, self.config.eval.file)
        tables = [file.parent if file else folder_of(self.config) for file in files]
        if not self.config.eval.file:
            tables.pop()
        elif is_held_out:
            tables.reverse()
        return locate(url, tables, has_app=bool(self._options.takes_a_port or self.config.env.urls))


class _Visit:
    """A tab, whose score counts only if its app is still up."""

    def __init__(self, tab: Tab, origin: str) -> None:
        self.marks = tab.marks
        self.solution = tab.solution
        self.changed_the_server = False
        self._tab = tab
        self._origin = origin

    async def observe(self) -> Observation:
        return await self._tab.observe()

    async def act(self, action: Action) -> bool:
        return await self._tab.act(action)

    async def score(self, ending: Ending) -> dict[str, object]:
        score = await self._tab.score(ending)
        assert isinstance(score, dict)
        self.changed_the_server = score.pop(CHANGED_THE_SERVER)
        if self._origin:
            await require_up(self._origin)
        return score
