"""An episode's tabs: which one is in front, the browser's own keys, and waiting for it to rest."""

from contextlib import suppress

import anyio
from playwright.async_api import BrowserContext, Error, Page

from dart.envs._browser.chromium import session_of
from dart.envs._browser.input import key_names, perform
from dart.envs.web.browser._traffic import Traffic
from dart.records import Action

_POLL_SECONDS = 0.03
_MOST_KEYS = 200
"""Of a longer text, the start is pasted, since each key takes a round trip."""
_MAX_TABS = 8
_NEW_TAB_SECONDS = 0.5
"""How long a tab may stay empty with nothing loading, before its link counts as fenced off."""
_BROWSER_KEYS = {
    "alt+arrowleft": "history.back()",
    "alt+arrowright": "history.forward()",
    "f5": "location.reload()",
    "control+r": "location.reload()",
}


class Tabs:
    """A new tab comes to the front. When it closes, the one before it does."""

    def __init__(self, context: BrowserContext, traffic: Traffic, home: str) -> None:
        self._context = context
        self._traffic = traffic
        self._home = home
        self._pages: list[Page] = []
        context.on("page", self._opened)

    async def front(self) -> Page:
        self._pages = [page for page in self._pages if not page.is_closed()]
        if not self._pages:  # the page has closed itself
            page = await self._context.new_page()
            await page.goto(self._home)
        if len(self._pages) > _MAX_TABS:
            await self._pages.pop(1).close()
        return self._pages[-1]

    async def perform(self, action: Action) -> None:
        page = await self.front()
        chord = "+".join(key_names(action)).lower() if action.kind in ("hotkey", "press") else ""
        try:
            if chord in _BROWSER_KEYS:
                await self._navigate(page, _BROWSER_KEYS[chord])
            elif chord == "control+tab":
                self._pages.append(self._pages.pop(0))
            elif chord == "control+w" and len(self._pages) > 1:
                await page.close()
            elif action.kind == "type" and len(text := action.text or "") > _MOST_KEYS:
                await page.keyboard.insert_text(text[:-_MOST_KEYS])
                await perform(page, Action("type", text=text[-_MOST_KEYS:]))
            else:
                await perform(page, action)
        except Error:
            if not page.is_closed():
                raise

    async def settle(self, cap: float) -> None:
        """Wait for requests, new tabs and changes of the page, for at most `cap` seconds."""
        with anyio.move_on_after(cap):
            await anyio.sleep(_POLL_SECONDS)
            while not await self._is_at_rest():  # noqa: ASYNC110 - it has many sources
                await anyio.sleep(_POLL_SECONDS)
        await self._leave_dead_ends()

    async def _is_at_rest(self) -> bool:
        if self._traffic.unanswered():
            return False
        page = await self.front()
        try:
            for frame in page.frames:
                if frame.url and await frame.evaluate("window.dartPage?.isMoving()"):
                    return False
            await self._wait_for_new_tabs(page)
        except Error:  # the page is being left
            return False
        return page is await self.front() and not self._traffic.unanswered()

    async def _wait_for_new_tabs(self, page: Page) -> None:
        """Playwright reports a tab only once it has loaded something, so ask Chromium."""
        session = await session_of(page)
        mine = (await session.send("Target.getTargetInfo"))["targetInfo"]["browserContextId"]
        targets = (await session.send("Target.getTargets"))["targetInfos"]
        tabs = [one for one in targets if one["type"] == "page" and one["browserContextId"] == mine]
        with anyio.move_on_after(_NEW_TAB_SECONDS):
            while len(self._context.pages) < len(tabs) and not self._traffic.unanswered():  # noqa: ASYNC110
                await anyio.sleep(_POLL_SECONDS)

    async def _leave_dead_ends(self) -> None:
        """A redirect or a new tab that was fenced off shows an error, with no way back."""
        page = await self.front()
        if page.url.startswith("chrome-error:"):
            self._traffic.require_no_failure()
            with suppress(Error):
                if len(self._pages) > 1 and await page.evaluate("history.length") == 1:
                    await page.close()
                else:
                    await page.go_back()

    async def _navigate(self, page: Page, script: str) -> None:
        history = await (await session_of(page)).send("Page.getNavigationHistory")
        earlier = history["entries"][: history["currentIndex"]]
        if "back" in script and all(entry["url"] == "about:blank" for entry in earlier):
            return
        with suppress(Error):  # the page may be gone before it answers
            await page.evaluate(script)

    def _opened(self, page: Page) -> None:
        self._pages.append(page)
