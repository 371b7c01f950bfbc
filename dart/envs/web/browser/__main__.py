"""Hands each of the parent's requests to its episode's visit."""

import socket

from playwright.async_api import Browser

from dart.envs._browser.chromium import Handler, serve
from dart.envs._browser.requests import Act, Close, CommonRequest, Observe, Ping, Score
from dart.envs.web._requests import OpenApp
from dart.envs.web.browser._visit import Visit


class _Visits:
    def __init__(self, browser: Browser, dead_end: str) -> None:
        self._browser = browser
        self._dead_end = dead_end
        self._visits: dict[int, Visit | None] = {}

    async def handle(self, request: Ping | OpenApp | Observe | Act | Score | Close) -> object:
        if isinstance(request, OpenApp):
            return await self._open(request)
        if isinstance(request, Ping):
            session = await self._browser.new_browser_cdp_session()
            await session.detach()
            return True
        if isinstance(request, Close):
            if visit := self._visits.pop(request.tab, None):
                await visit.close()
            return True
        visit = self._visits[request.tab]
        assert visit is not None
        if isinstance(request, Observe):
            return await visit.observe(screenshot=request.screenshot)
        if isinstance(request, Act):
            await visit.act(request.action, request.settle)
            return False
        return await visit.score()

    async def _open(self, request: OpenApp) -> object:
        self._visits[request.tab] = None
        visit = await Visit.create(self._browser, request, self._dead_end)
        if request.tab not in self._visits:  # closed in the meantime
            await visit.close()
            return []
        self._visits[request.tab] = visit
        return await visit.start()


def main() -> None:
    # A port that is taken and never listened on refuses every connection.
    with socket.socket() as dead_end:
        dead_end.bind(("127.0.0.1", 0))

        async def start(browser: Browser) -> Handler:
            return _Visits(browser, f"http://127.0.0.1:{dead_end.getsockname()[1]}").handle

        serve(CommonRequest | OpenApp, start)


if __name__ == "__main__":
    main()
