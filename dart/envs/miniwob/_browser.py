"""The browser process: one Chromium, with a page for each running episode."""

from pathlib import Path

import msgspec
from playwright.async_api import Browser, BrowserContext, Page

from dart.actors import Fault
from dart.envs._browser.chromium import ELEMENTS_SCRIPT, Handler, capture, serve
from dart.envs._browser.input import perform
from dart.envs._browser.requests import Act, Close, CommonRequest, Observe, Ping, Score
from dart.envs.miniwob import SCREEN_SIZE
from dart.envs.miniwob._requests import OpenPage
from dart.records import Observation

_OFF_THE_PAGE = (-1, -1)


class _Pages:
    def __init__(self, context: BrowserContext) -> None:
        self._context = context
        self._pages: dict[int, Page | None] = {}
        self._suspect: set[int] = set()
        """Tabs not to reuse, such as those with a request that has not returned normally."""
        self._spare: list[Page] = []  # a new page costs a renderer process

    async def handle(self, request: Ping | OpenPage | Observe | Act | Score | Close) -> object:
        if isinstance(request, Ping):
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

    async def _use_page(self, request: OpenPage | Observe | Act | Score) -> object:
        if isinstance(request, OpenPage):
            await self._open(request)
            return []  # these pages come with no solution
        page = self._pages[request.tab]
        assert page is not None
        if isinstance(request, Score):
            return await page.evaluate("dartPage.reward()")
        if isinstance(request, Act):
            await perform(page, request.action)
            return await page.evaluate("cap => dartPage.settle(cap)", request.settle)
        seen = msgspec.json.decode(await page.evaluate("dartPage.observe()"), type=Observation)
        if request.screenshot:  # the elements stay, so that a reply can name one
            return Observation(seen.instruction, "", seen.elements, await capture(page))
        return seen

    async def _open(self, request: OpenPage) -> None:
        self._pages[request.tab] = None
        page = self._take_spare(request.url) or await self._context.new_page()
        if request.tab not in self._pages:  # closed in the meantime
            await page.close()
            return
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


async def _start(browser: Browser) -> Handler:
    width, height = SCREEN_SIZE
    context = await browser.new_context(
        viewport={"width": width, "height": height}, locale="en-US", timezone_id="UTC"
    )
    context.set_default_timeout(0)  # the parent has the deadline, and sends Close
    await context.add_init_script(path=ELEMENTS_SCRIPT)
    await context.add_init_script(path=Path(__file__).with_name("page.js"))
    return _Pages(context).handle


if __name__ == "__main__":
    serve(CommonRequest | OpenPage, _start)
