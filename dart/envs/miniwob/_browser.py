"""The browser process: one Chromium, with a page for each running episode."""

import base64
import sys
from pathlib import Path
from weakref import WeakKeyDictionary

import anyio
import msgspec
from playwright.async_api import BrowserContext, CDPSession, Page, Playwright, async_playwright

from dart.actors import Fault, serve_parent
from dart.envs.miniwob._input import HEIGHT, WIDTH, perform
from dart.envs.miniwob._requests import Act, Close, Launch, Observe, Open, Ping, Request, Score
from dart.records import Observation

_QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_OFF_THE_PAGE = (-1, -1)


class _Browser:
    _context: BrowserContext

    def __init__(self, playwright: Playwright) -> None:
        self._playwright = playwright
        self._pages: dict[int, Page | None] = {}
        self._suspect: set[int] = set()
        """Tabs not to reuse, such as those with a request that has not returned normally."""
        self._spare: list[Page] = []  # a new page costs a renderer process
        self._sessions = WeakKeyDictionary[Page, CDPSession]()
        self.disconnected = anyio.Event()

    async def handle(self, request: Request) -> object:
        if isinstance(request, Launch):
            await self._launch(request.executable)
        elif isinstance(request, Ping):
            await self._context.cookies()
        elif isinstance(request, Close):
            await self._close(request.tab)
        else:
            # A key or a button that is held down would stay so in the page's next episode.
            holds = isinstance(request, Act) and request.action.kind in ("keydown", "mousedown")
            for_good = holds or request.tab in self._suspect
            self._suspect.add(request.tab)
            result = await self._use_page(request)
            if not for_good:
                self._suspect.discard(request.tab)
            return result
        return True

    async def _launch(self, executable: str | None) -> None:
        chromium = self._playwright.chromium
        if executable is None and not await anyio.Path(chromium.executable_path).exists():
            raise Fault(
                "no browser was found. Install Chromium or Chrome, set env.browser, or run:\n"
                f"  {sys.executable} -m playwright install chromium",
                retryable=False,
            )
        browser = await chromium.launch(executable_path=executable, args=_QUIET_FLAGS)
        browser.on("disconnected", lambda _: self.disconnected.set())
        self._context = await browser.new_context(
            viewport={"width": WIDTH, "height": HEIGHT}, locale="en-US", timezone_id="UTC"
        )
        self._context.set_default_timeout(0)  # the parent has the deadline, and sends Close
        await self._context.add_init_script(path=Path(__file__).with_name("page.js"))

    async def _use_page(self, request: Open | Observe | Act | Score) -> object:
        if isinstance(request, Open):
            return await self._open(request)
        page = self._pages[request.tab]
        assert page is not None
        if isinstance(request, Score):
            return await page.evaluate("dartPage.reward()")
        if isinstance(request, Act):
            await perform(page, request.action)
            return await page.evaluate("cap => dartPage.settle(cap)", request.settle)
        seen = msgspec.json.decode(await page.evaluate("dartPage.observe()"), type=Observation)
        if request.screenshot:  # the elements stay, so that a reply can name one
            return Observation(seen.instruction, "", seen.elements, await self._capture(page))
        return seen

    async def _capture(self, page: Page) -> bytes:
        """Ask Chromium directly, which takes half the time of Playwright's `screenshot`."""
        if page not in self._sessions:
            self._sessions[page] = await self._context.new_cdp_session(page)
        answer = await self._sessions[page].send("Page.captureScreenshot", {"format": "png"})
        return base64.b64decode(answer["data"])

    async def _open(self, request: Open) -> bool:
        self._pages[request.tab] = None
        page = self._take_spare(request.url) or await self._context.new_page()
        if request.tab not in self._pages:  # closed in the meantime
            await page.close()
            return False
        self._pages[request.tab] = page
        if request.reload or page.url != request.url:
            await page.goto(request.url)
        else:
            await page.mouse.move(*_OFF_THE_PAGE)  # what lies under the pointer is highlighted
        arguments = [str(request.seed), request.settle]
        if not await page.evaluate("([seed, cap]) => dartPage.start(seed, cap)", arguments):
            raise Fault(
                f"{request.url} is not a MiniWoB++ page, since it does not load core.js. "
                "Correct tasks.root or the task's name.",
                retryable=False,
            )
        return True

    def _take_spare(self, url: str) -> Page | None:
        """Prefer a page that already shows `url`."""
        self._spare.sort(key=lambda page: page.url == url)
        return self._spare.pop() if self._spare else None

    async def _close(self, tab: int) -> None:
        page = self._pages.pop(tab, None)
        suspect = tab in self._suspect
        self._suspect.discard(tab)
        if page and suspect:
            await page.close()
        elif page:
            self._spare.append(page)


async def _main() -> None:
    async with async_playwright() as playwright, anyio.create_task_group() as tasks:
        browser = _Browser(playwright)
        tasks.start_soon(serve_parent, Request, browser.handle)
        await browser.disconnected.wait()
        tasks.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(_main)
    sys.exit("Chromium crashed or was killed.")
