"""One episode in a browser context of its own."""

import asyncio
import re
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import anyio
import msgspec
from msgspec.structs import replace
from playwright.async_api import Browser, BrowserContext, Dialog, Error

from dart.actors import Fault
from dart.envs._browser.chromium import ELEMENTS_SCRIPT, capture
from dart.envs.web._requests import CHANGED_THE_SERVER, OpenApp
from dart.envs.web.browser._dialogs import Question
from dart.envs.web.browser._fence import Fence
from dart.envs.web.browser._frames import read_page
from dart.envs.web.browser._tabs import Tabs
from dart.envs.web.browser._traffic import Traffic
from dart.records import Action, Observation

_PAGE_SCRIPT = Path(__file__).with_name("page.js")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_POLL_SECONDS = 0.02
_READ_TRIES = 20
_CHECK_TRIES = 3
_LEFT_THE_PAGE = "Execution context was destroyed"


class Visit:
    """Opens the row's page, carries out actions, and runs its check."""

    def __init__(self, context: BrowserContext, request: OpenApp) -> None:
        self._context = context
        self._request = request
        self._traffic = Traffic(context, request.origins, request.background)
        self._tabs = Tabs(context, self._traffic, request.url)
        self._values: dict[str, Any] = {"seed": request.seed}
        """What the scripts know as `dart`."""
        self._is_playing = False
        self._question: Question | None = None
        self._asked = asyncio.Event()
        self._alerts: list[str] = []
        self._screenshot: bytes | None = None
        self._running: set[asyncio.Task[Any]] = set()
        context.on("dialog", self._on_dialog)

    @classmethod
    async def create(cls, browser: Browser, request: OpenApp, dead_end: str) -> Self:
        fence = Fence(request.origins, request.folders)
        width, height = request.screen
        context = await browser.new_context(
            viewport={"width": width, "height": height},
            locale="en-US",
            timezone_id="UTC",
            storage_state=msgspec.to_builtins(request.login),
            proxy=fence.proxy(dead_end),
            service_workers="block",  # their requests would pass the fence unseen
            accept_downloads=False,
            bypass_csp=True,  # a strict policy would forbid the row's scripts
        )
        context.set_default_timeout(0)  # the parent has the deadline, and sends Close
        await context.route(fence.is_outside, fence.route)
        scripts = [await anyio.Path(path).read_text() for path in (ELEMENTS_SCRIPT, _PAGE_SCRIPT)]
        await context.add_init_script("\n".join([*scripts, f"dartPage.seed({request.seed});"]))
        return cls(context, request)

    async def start(self) -> list[Action]:
        """Load the page and set it up. Return the solution."""
        request = self._request
        page = await self._context.new_page()
        try:
            response = await page.goto(request.url, wait_until="domcontentloaded")
        except Error as error:
            self._traffic.require_no_failure()
            advice = "If it leads to another origin, add that to env.options.allow."
            raise Fault(f"cannot open the row's page: {_gist(error)}. {advice}") from None
        if response and response.status >= 400:
            raise Fault(f"the row's page, {request.task.url}, answered {response.status}")
        await self._tabs.settle(request.settle)
        if request.task.setup:
            self._values = (await self._run("setup", request.task.setup))["values"]
            await self._tabs.settle(request.settle)
        self._traffic.note_long_polls()
        self._traffic.require_no_failure()
        self._is_playing = True
        steps = request.task.steps
        return [replace(step, text=step.text and self._filled(step.text)) for step in steps]

    async def observe(self, *, screenshot: bool) -> Observation:
        instruction = self._filled(self._request.task.instruction)
        seen = None if self._question else await self._unless_asked(self._look(screenshot))
        self._traffic.require_no_failure()
        if self._question is None:
            assert isinstance(seen, Observation)
            return replace(seen, instruction=instruction)
        question = self._question
        if screenshot:
            png = question.drawn_over(self._screenshot, self._request.screen)
            return Observation(instruction, "", question.elements, png)
        return Observation(instruction, question.text, question.elements)

    async def act(self, action: Action, settle: float) -> None:
        if question := self._question:
            self._question = None  # closing it may open the next
            self._asked.clear()
            if not await question.respond(action):
                self._question = question
                return
        else:
            await self._unless_asked(self._tabs.perform(action))
        if not self._question:
            await self._unless_asked(self._tabs.settle(settle))
        self._traffic.require_no_failure()

    async def score(self) -> dict[str, Any]:
        self._is_playing = False
        if self._question:
            await self._question.close(accept=False)
        await self._wait_for_the_app()
        result = (await self._run("check", self._request.task.check, _CHECK_TRIES)).get("result")
        self._traffic.require_no_failure()
        if not isinstance(result, int | float | dict):
            given = "nothing" if result is None else f"{result!r:.100}"
            advice = "Have it give a number or a boolean. After statements, write return."
            raise Fault(f"the row's check gave {given}. {advice}", retryable=False)
        score = result if isinstance(result, dict) else {"reward": result}
        return score | {CHANGED_THE_SERVER: self._traffic.changed_the_server}

    async def close(self) -> None:
        for task in self._running:
            task.cancel()
        await self._context.close()

    async def _wait_for_the_app(self) -> None:
        """A slow server must not turn a solved task into 0, so this outlasts any settling."""
        if not self._traffic.unanswered():
            return
        patience = self._request.timeout / 4
        with anyio.move_on_after(patience):
            while self._traffic.unanswered():  # noqa: ASYNC110 - it has many sources
                await anyio.sleep(_POLL_SECONDS)
        if path := self._traffic.unanswered():
            advice = "Raise env.timeout, or list it in env.options.background if it stays open."
            raise Fault(f"the app had not answered {path} after {patience:g} s. {advice}")
        await self._tabs.settle(self._request.settle)

    async def _look(self, screenshot: bool) -> Observation:
        for tries_left in reversed(range(_READ_TRIES)):
            page = await self._tabs.front()
            try:
                contents = await read_page(page.main_frame)
                self._screenshot = await capture(page) if screenshot else None
                break
            except Error:  # the page is being left
                if not tries_left:
                    raise
                await self._tabs.settle(1)
        text = " ".join([*(f"Alert: {alert}" for alert in self._alerts), contents.text])
        self._alerts.clear()
        return Observation(
            "", "" if screenshot else text, tuple(contents.elements), self._screenshot
        )

    async def _run(self, name: str, script: str, tries: int = 1) -> dict[str, Any]:
        page = await self._tabs.front()
        try:
            answer = await page.evaluate(
                "([code, values]) => dartPage.run(code, values)", [script, self._values]
            )
        except Error as error:
            self._traffic.require_no_failure()
            if tries > 1 and (page.is_closed() or _LEFT_THE_PAGE in error.message):
                await self._tabs.settle(self._request.settle)
                return await self._run(name, script, tries - 1)
            raise Fault(f"the row's {name} threw {_gist(error)}", retryable=False) from None
        return dict(msgspec.json.decode(answer))

    async def _unless_asked(self, work: Coroutine[Any, Any, Any]) -> Any:
        """Give the work's result, or None once a dialog holds it up. It goes on after that."""
        task = asyncio.ensure_future(work)
        asked = asyncio.ensure_future(self._asked.wait())
        for one in (task, asked):
            self._running.add(one)
            one.add_done_callback(self._running.discard)
        await asyncio.wait([task, asked], return_when=asyncio.FIRST_COMPLETED)
        asked.cancel()
        return task.result() if task.done() else None

    async def _on_dialog(self, dialog: Dialog) -> None:
        if self._is_playing and dialog.type in ("confirm", "prompt") and not self._question:
            self._question = Question(dialog, self._request.screen)
            self._asked.set()
            return
        if dialog.type == "alert":
            self._alerts = [*self._alerts[-2:], dialog.message.encode(errors="replace").decode()]
        with suppress(Error):
            await (dialog.dismiss() if dialog.type in ("confirm", "prompt") else dialog.accept())

    def _filled(self, text: str) -> str:
        """Put the set-up's values in place of their names. Other braces stay."""
        return _PLACEHOLDER.sub(lambda name: str(self._values.get(name[1], name[0])), text)


def _gist(error: Error) -> str:
    return re.sub(r"^\w+\.\w+: ", "", error.message.partition("\n")[0])[:300]
