"""Finding the browser."""

import shutil

from dart.config import Config, ConfigError, place_of

_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)


def browser_on_path() -> str | None:
    return next(filter(None, map(shutil.which, _BROWSERS)), None)


def find_browser(config: Config) -> str | None:
    """None leaves the choice to Playwright, which may have a browser of its own."""
    if not config.env.browser:
        return browser_on_path()
    if found := shutil.which(config.env.browser):
        return found
    raise ConfigError(
        f"{place_of(config, 'env.browser')} names {config.env.browser}, "
        "which is not a program. Correct it, or leave it out to search PATH."
    )
