"""A saved login. Its contents are secret, so no message quotes them."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct

from dart.actors import keep_secret
from dart.config import ConfigError, read_text

_LOOPBACK = ("127.0.0.1", "localhost")
_LEAST_SECRET = 16
"""Shorter values are settings such as "english", and masking them would garble messages."""


class Login(Struct, frozen=True):
    """Playwright's storage state."""

    cookies: list[dict[str, Any]] = []
    origins: list[dict[str, Any]] = []

    def moved_to(self, origin: str) -> "Login":
        """Give what was saved for a local app to its instance at `origin`, on another port."""
        host = urlsplit(origin).hostname
        cookies = [
            one | {"domain": host} if one.get("domain") in _LOOPBACK else one
            for one in self.cookies
        ]
        origins = [
            one | {"origin": origin}
            if urlsplit(one.get("origin", "")).hostname in _LOOPBACK
            else one
            for one in self.origins
        ]
        return Login(cookies, origins)


def read_login(path: Path) -> Login:
    advice = f"Save one with: python -m playwright open --save-storage={path.name} ADDRESS"
    try:
        login = msgspec.json.decode(read_text(path, max_mib=16), type=Login)
    except (ValueError, RecursionError):
        raise ConfigError(f"{path}: is not a saved login. {advice}") from None
    if not (login.cookies or login.origins):
        raise ConfigError(f"{path}: holds no cookie and no storage. {advice}")
    stored = [item for origin in login.origins for item in origin.get("localStorage", ())]
    values = (str(one.get("value", "")) for one in (*login.cookies, *stored))
    keep_secret(*(value for value in values if len(value) >= _LEAST_SECRET))
    return login
