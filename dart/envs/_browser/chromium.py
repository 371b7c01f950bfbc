"""Starting Chromium in the browser process, and taking its screenshots."""

import base64
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import anyio
from playwright.async_api import Browser, CDPSession, Page, Playwright, async_playwright

from dart.actors import Fault, serve_parent
from dart.envs._browser.requests import Launch

ELEMENTS_SCRIPT = Path(__file__).with_name("elements.js")

_QUIET_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_sessions = WeakKeyDictionary[Page, CDPSession]()

Handler = Callable[[Any], Awaitable[object]]


def serve(requests: Any, make_handler: Callable[[Browser], Awaitable[Handler]]) -> None:
    """Answer the parent until Chromium ends. The first request launches it."""
    anyio.run(_serve, requests, make_handler)
    sys.exit("Chromium crashed or was killed.")


async def session_of(page: Page) -> CDPSession:
    """Return a direct line to Chromium for this page."""
    if page not in _sessions:
        _sessions[page] = await page.context.new_cdp_session(page)
        page.once("close", _forget)
    return _sessions[page]


async def capture(page: Page) -> bytes:
    """Ask Chromium directly, which takes half the time of Playwright's `screenshot`."""
    session = await session_of(page)
    answer = await session.send("Page.captureScreenshot", {"format": "png"})
    return base64.b64decode(answer["data"])


async def _serve(requests: Any, make_handler: Callable[[Browser], Awaitable[Handler]]) -> None:
    disconnected = anyio.Event()
    handler: Handler | None = None

    async def handle(request: object) -> object:
        nonlocal handler
        if handler:
            return await handler(request)
        assert isinstance(request, Launch)
        browser = await _launch(playwright, request.executable)
        browser.on("disconnected", lambda _: disconnected.set())
        handler = await make_handler(browser)
        return True

    async with async_playwright() as playwright, anyio.create_task_group() as tasks:
        tasks.start_soon(serve_parent, requests, handle)
        await disconnected.wait()
        tasks.cancel_scope.cancel()


async def _launch(playwright: Playwright, executable: str | None) -> Browser:
    chromium = playwright.chromium
    if executable is None and not await anyio.Path(chromium.executable_path).exists():
        raise Fault(
            "no browser was found. Install Chromium or Chrome, set env.browser, or run:\n"
            f"  {sys.executable} -m playwright install chromium",
            retryable=False,
        )
    return await chromium.launch(executable_path=executable, args=_QUIET_FLAGS)


def _forget(page: Page) -> None:
    _sessions.pop(page, None)
