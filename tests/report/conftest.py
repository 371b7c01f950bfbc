"""A Chromium page that fails its test if a script throws, or if a run's text became markup."""

import pytest
from playwright.sync_api import expect, sync_playwright

from dart.envs._browser.find import browser_on_path

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_on_path())


@pytest.fixture
def page(browser):
    with browser.new_page(viewport={"width": 1366, "height": 768}) as page:
        problems = []
        page.on("pageerror", problems.append)
        page.on("console", lambda said: "Policy" in said.text and problems.append(said.text))
        yield page
        assert page.evaluate("window.ran") is None
        assert page.locator("main script, main img[src=x]").count() == 0
    assert problems == []
