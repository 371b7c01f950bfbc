"""Exits with 0 if dart would find a browser."""

import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from dart.envs._browser.find import browser_on_path

if not browser_on_path():
    with sync_playwright() as playwright:
        sys.exit(not Path(playwright.chromium.executable_path).exists())
